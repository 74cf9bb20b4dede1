"""Times each op of a call on TensorFlow, with TensorFlow's profiler."""

import collections
import itertools
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.compiler.xla.service import hlo_pb2
from tensorflow.tsl.profiler.protobuf import xplane_pb2

# A fusion is named after the first of these that it contains.
_MAIN_OPCODES = (
    *("dot", "reduce", "reduce-window", "exponential", "tanh", "gather"),
    *("dynamic-update-slice", "concatenate", "copy", "transpose"),
)
_CONTROL_FLOW = {"while", "call", "conditional"}  # Their time is that of other ops.
_GRAPH_OP = re.compile(r"[^:]+:(?:_Mkl(?:Native)?|_)?(?!.*Call|While|If)([A-Z]\w+)")


def op_seconds(work: Callable[[], object]) -> collections.Counter[str]:
    """The time of one call of `work`, by op. An op of XLA is named with its shapes."""
    options = tf.profiler.experimental.ProfilerOptions(python_tracer_level=0)
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder, options):
            work()
        (path,) = Path(folder).rglob("*.xplane.pb")
        space = xplane_pb2.XSpace.FromString(path.read_bytes())
    planes = {plane.name: plane for plane in space.planes}
    programs = planes["/host:metadata"].event_metadata.values()
    # A program's name ends in its id, in parentheses.
    labels = {int(x.name.split("(")[-1][:-1]): dict(_xla_labels(x)) for x in programs}
    host = planes["/host:CPU"]
    seconds: collections.Counter[str] = collections.Counter()
    for event in (event for line in host.lines for event in line.events):
        name = host.event_metadata[event.metadata_id].name
        stats = {host.stat_metadata[x.metadata_id].name: x for x in event.stats}
        if "hlo_op" in stats:
            label = labels[stats["program_id"].int64_value].get(name)
        else:
            graph_op = _GRAPH_OP.fullmatch(name)
            label = graph_op and f"outside XLA: {graph_op[1]}"
        if label:
            seconds[label] += event.duration_ps * 1e-12
    return seconds


def _xla_labels(program: Any) -> Iterator[tuple[str, str]]:
    """Yields the name and a label of each instruction in a program."""
    module = hlo_pb2.HloProto.FromString(program.stats[0].bytes_value).hlo_module
    computations = {x.id: x.instructions for x in module.computations}
    for instruction in itertools.chain(*computations.values()):
        parts = [instruction]
        if instruction.opcode == "fusion":
            parts = list(computations[instruction.called_computation_ids[0]])
        if instruction.opcode not in _CONTROL_FLOW:
            yield instruction.name, _label(instruction, parts)


def _label(instruction: Any, parts: list[Any]) -> str:
    opcodes = {part.opcode for part in parts}
    default = "elementwise" if instruction.opcode == "fusion" else instruction.opcode
    opcode = next((x for x in _MAIN_OPCODES if x in opcodes), default)
    shapes = [instruction.shape]
    if opcode in ("dot", "reduce"):  # Their cost follows their inputs.
        inputs = [x.shape for x in parts if x.opcode == "parameter"]
        shapes = [x for x in inputs if len(x.dimensions) > 1] or shapes
    return f"{opcode} " + " x ".join(str(list(x.dimensions)) for x in shapes)

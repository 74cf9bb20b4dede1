"""Times each op of a file's `generate`. Only LiteRT's C API has a profiler."""

import collections
import ctypes
import os
from collections.abc import Iterable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import ai_edge_litert
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from benchmarks.timing import seconds
from keras_samplers.litert.runtime.runtimes import (
    Arrays,
    InterpreterRuntime,
    aligned_empty,
)

_LIBRARY = ctypes.CDLL(str(Path(ai_edge_litert.__file__).with_name("libLiteRt.so")))
_OPTIONS = {
    b"runtime_options_string": b"enable_profiling = true",
    b"cpu_options": b"num_threads = %d" % os.cpu_count(),
}
_CPU = 1
_ELEMENT_TYPES = {"float32": 1, "int32": 2}
_KERNEL_EVENT = 2
_XNNPACK_EVENTS = (4, 8)
_CONTROL_FLOW = (b"WHILE", b"IF")  # Their time is that of other ops.
_KEEP = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: None)  # Python frees its own memory.


class _Event(ctypes.Structure):
    """LiteRT's `ProfiledEventData`."""

    _fields_ = [
        ("tag", c_char_p),
        ("type", c_int),
        ("start", c_uint64),
        ("microseconds", c_uint64),
        ("memory", c_size_t * 6),
        ("node", c_uint64),
        ("subgraph", c_uint64),
        ("source", c_int),
    ]


class _TensorType(ctypes.Structure):
    """LiteRT's `LiteRtRankedTensorType`."""

    _fields_ = [
        ("element_type", c_int),
        ("rank", c_int),
        ("dimensions", c_int * 8),
        ("strides", c_int * 8),
    ]


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_LIBRARY, f"LiteRt{name}")(*arguments):
        raise RuntimeError(f"LiteRt{name} failed with status {status}.")


def _get(name: str, *arguments: object, kind: type = c_void_p) -> Any:
    """Calls a function whose last argument receives its result."""
    result = kind()
    _call(name, *arguments, byref(result))
    return result


def op_seconds(path: Path, inputs: Arrays) -> tuple[collections.Counter[str], float]:
    """Returns the time of each kind of op in one call, and that of the whole call."""
    outputs = InterpreterRuntime(path).run("generate", **inputs)
    environment = _get("CreateEnvironment", 0, None)
    model = _get("CreateModelFromFile", environment, bytes(path))
    compiled = _get("CreateCompiledModel", environment, model, _profiling_options())
    signature = _get("GetModelSignature", model, 0)  # The first by name is `generate`.
    arrays = []  # Keeps the buffers' memory alive.
    arguments = []
    for side, by_name in (("Input", inputs), ("Output", outputs)):
        buffers = (c_void_p * len(by_name))()
        for i in range(len(by_name)):
            name = _get(f"GetSignature{side}Name", signature, i, kind=c_char_p)
            arrays.append(_aligned_copy(by_name[name.value.decode()]))
            buffers[i] = _as_buffer(arrays[-1])
        arguments += [len(buffers), buffers]

    def run() -> None:
        _call("RunCompiledModel", compiled, 0, *arguments)

    profiler = _get("CompiledModelGetProfiler", compiled)
    _call("StopProfiler", profiler)
    run()  # Packs the weights.
    whole_call = seconds(run)
    _call("ResetProfiler", profiler)
    _call("StartProfiler", profiler)
    run()
    count = _get("GetNumProfilerEvents", profiler, kind=c_int)
    events = (_Event * count.value)()
    _call("GetProfilerEvents", profiler, count, events)
    return _by_op(events, schema.Model.GetRootAs(path.read_bytes())), whole_call


def _profiling_options() -> c_void_p:
    options = _get("CreateOptions")
    _call("SetOptionsHardwareAccelerators", options, _CPU)
    for name, toml in _OPTIONS.items():
        opaque_options = _get("CreateOpaqueOptions", name, toml, _KEEP)
        _call("AddOpaqueOptions", options, opaque_options)
    return options


def _aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_empty(array.size, array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _as_buffer(array: np.ndarray) -> c_void_p:
    kind = _TensorType(_ELEMENT_TYPES[array.dtype.name], array.ndim, array.shape)
    memory = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
    return _get("CreateTensorBufferFromHostMemory", byref(kind), *memory, None)


def _by_op(events: Iterable[_Event], model: schema.Model) -> collections.Counter[str]:
    """An op outside XNNPACK is named with its output's shape, where -1 is not fixed."""
    times: collections.Counter[str] = collections.Counter()
    for event in events:
        if event.type in _XNNPACK_EVENTS:
            label = f"XNNPACK: {event.tag.decode()}"
        elif event.type == _KERNEL_EVENT and event.tag not in _CONTROL_FLOW:
            graph = model.Subgraphs(event.subgraph)
            output = graph.Tensors(graph.Operators(event.node).Outputs(0))
            is_fixed = output.ShapeSignatureIsNone()
            shape = (
                output.ShapeAsNumpy() if is_fixed else output.ShapeSignatureAsNumpy()
            )
            label = f"{event.tag.decode()} {np.ravel(shape).tolist()}"
        else:
            continue
        times[label] += event.microseconds * 1e-6
    return times

"""One way to call a file's signatures with NumPy arrays, in either runtime of LiteRT.

`Interpreter` is the older and more forgiving API. `CompiledModel` lets the caller own
the buffers, so that a step need not copy the KV cache.
"""

import abc
import functools
import math
import os
import threading
from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from keras_samplers.litert.runtime.manifest import STATE_PREFIX
from keras_samplers.process import native_logs

if TYPE_CHECKING:
    from ai_edge_litert.compiled_model import Environment, TensorBuffer

# Each of these goes by the names of a signature's inputs or outputs.
Arrays: TypeAlias = dict[str, np.ndarray]
Shapes: TypeAlias = dict[str, tuple[int, ...]]
Buffers: TypeAlias = dict[str, "TensorBuffer"]

_ALIGNMENT = 64  # In bytes, of memory that the runtime uses in place.
_MAX_THREADS = 8  # More threads only wait for memory, and for each other.
_STARTUP_LOG_LINES = rb"(INFO|WARNING): (\[|Created)"


def state_of(outputs: Mapping[str, np.ndarray]) -> Arrays:
    """The outputs of `prefill` or `step` that the next call of `step` takes."""
    return {
        name: output
        for name, output in outputs.items()
        if name.startswith(STATE_PREFIX)
    }


class Stepper(NamedTuple):
    """Calls `step` again and again, and keeps the state between the calls.

    Attributes:
        step: Takes one step, and returns the outputs, which may lack the state. The
            next call may overwrite these arrays.
        outputs: Returns all outputs of the latest step, the state included.
    """

    step: Callable[[], Arrays]
    outputs: Callable[[], Arrays]


class Runtime(abc.ABC):
    """A loaded file. Threads may share it, since a lock guards each call."""

    _signatures: Iterable[str]
    _step_details: Mapping[str, Mapping[str, Any]]  # Each input's `shape` and `dtype`.

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @abc.abstractmethod
    def run(self, signature: str, **inputs: np.ndarray) -> Arrays:
        """Calls one of the file's signatures, and returns all its outputs."""

    def stepper(self, outputs: Arrays, in_place: Container[str]) -> Stepper:
        """Prepares to go on from the `outputs` of `prefill`, or of an earlier step.

        Args:
            outputs: The state, and the other outputs that came with it.
            in_place: The names of the state tensors that a step may update in place.
        """
        latest = dict(outputs)

        def step() -> Arrays:
            latest.update(self.run("step", **state_of(latest)))
            return latest

        return Stepper(step, latest.copy)

    def blank_state(self) -> Arrays:
        """A state of zeros, for the file's fixed batch or for one row."""
        return {
            name: np.zeros(details["shape"], details["dtype"])
            for name, details in self._step_details.items()
        }

    def for_background(self) -> "Runtime":
        """A runtime for the same file, beside which Python's other threads can run."""
        return self

    def functions(self) -> dict[str, Callable[..., Arrays]]:
        """For each signature, a function that takes the inputs by keyword."""
        return {name: functools.partial(self.run, name) for name in self._signatures}


class InterpreterRuntime(Runtime):
    """Runs a file with LiteRT's `Interpreter`, which copies all inputs and outputs."""

    def __init__(self, path: Path) -> None:
        from ai_edge_litert.interpreter import Interpreter

        super().__init__()
        interpreter = Interpreter(model_path=str(path), num_threads=_num_threads())
        self._signatures = interpreter.get_signature_list()
        self._runners = {
            name: interpreter.get_signature_runner(name) for name in self._signatures
        }
        self._step_details = self._runners["step"].get_input_details()

    def run(self, signature: str, **inputs: np.ndarray) -> Arrays:
        with self._lock:
            return self._runners[signature](**inputs)


class CompiledModelRuntime(Runtime):
    """Runs a file with LiteRT's `CompiledModel`.

    That API takes one buffer as both an input and an output, so no step copies the KV
    cache.
    """

    def __init__(self, path: Path) -> None:
        from ai_edge_litert import compiled_model as api

        super().__init__()
        # With a weight cache, the signatures share one packed copy of the weights.
        cpu = api.CpuOptions(_num_threads(), xnnpack_weight_cache_path=":memory")
        options = api.Options(cpu_options=cpu)
        with native_logs.hidden(_STARTUP_LOG_LINES):
            self._model = api.CompiledModel.from_file(
                str(path), None, _environment(), options
            )
        self._signatures = self._model.get_signature_list()
        self._step_details = self._model.get_input_tensor_details("step")
        self._wrap_as_buffer = api.TensorBuffer.create_from_host_memory
        # The shapes in these are the file's defaults: for one row, or its fixed batch.
        self._output_details = {
            name: self._model.get_output_tensor_details(name)
            for name in self._signatures
        }
        # The shapes to which each signature's inputs are set at present.
        self._input_shapes: dict[str, Shapes] = {}
        for signature in self._signatures:
            details = self._model.get_input_tensor_details(signature)
            self._input_shapes[signature] = {
                name: tuple(detail["shape"]) for name, detail in details.items()
            }
        # The input shapes of each signature's last run, unless it was resized since.
        self._last_run_shapes: dict[str, Shapes] = {}
        # The largest batch so far, as a multiple of the file's default batch.
        self._max_batch_factor = 1
        self._path = path.absolute()
        self._file_version = _file_version(path)
        self._interpreter: InterpreterRuntime | None = None

    def for_background(self) -> Runtime:
        """An `Interpreter`, since `CompiledModel` runs with Python's global lock held.

        That must open the file again. If it has been replaced, this runtime serves.
        """
        with self._lock:
            if (
                not self._interpreter
                and _file_version(self._path) == self._file_version
            ):
                self._interpreter = InterpreterRuntime(self._path)
            return self._interpreter or self

    def run(self, signature: str, **inputs: np.ndarray) -> Arrays:
        with self._lock:
            input_buffers = self._input_buffers(signature, inputs)
            return self._run(signature, _shapes(inputs), input_buffers)

    def stepper(self, outputs: Arrays, in_place: Container[str]) -> Stepper:
        """As in `Runtime`, but the state stays in the runtime's buffers.

        Each step reads one set of buffers and writes another, and then the two swap.
        A tensor that is updated `in_place` has the same buffer in both sets.
        """
        state = state_of(outputs)
        shapes = _shapes(state)
        dtypes = {name: array.dtype for name, array in state.items()}
        copied_state = {name: state[name] for name in state if name not in in_place}
        with self._lock:
            current = self._input_buffers("step", state)
            spare = current | self._input_buffers("step", copied_state)
            results, result_buffers = self._allocate_outputs(
                "step", shapes, outputs.keys() - state.keys()
            )

        def step() -> Arrays:
            nonlocal current, spare
            with self._lock:
                if self._last_run_shapes.get("step") == shapes:
                    self._model.run_by_name("step", current, spare | result_buffers)
                else:
                    # After a resize, the runtime may want larger output buffers than
                    # the state's own. `_allocate_outputs` says why.
                    for name, output in self._run("step", shapes, current).items():
                        if name in results:
                            results[name][...] = output
                        else:
                            spare[name].write(output)
            current, spare = spare, current
            return results

        def all_outputs() -> Arrays:
            return results | {
                name: current[name].read(math.prod(shape), dtypes[name]).reshape(shape)
                for name, shape in shapes.items()
            }

        return Stepper(step, all_outputs)

    def _run(self, signature: str, input_shapes: Shapes, inputs: Buffers) -> Arrays:
        """Runs a signature into newly allocated arrays. The caller holds the lock."""
        self._resize_inputs(signature, input_shapes)
        outputs, output_buffers = self._allocate_outputs(
            signature, input_shapes, self._output_details[signature]
        )
        self._model.run_by_name(signature, inputs, output_buffers)
        self._last_run_shapes[signature] = input_shapes
        return outputs

    def _allocate_outputs(
        self, signature: str, input_shapes: Shapes, names: Iterable[str]
    ) -> tuple[Arrays, Buffers]:
        """Allocates the outputs `names`, as arrays and as buffers of the same memory.

        The runtime learns an output's shape only by running, so it demands a buffer
        that could also hold what the last run gave. Each buffer is therefore as large
        as the largest batch so far needed. Memory that is never written costs nothing.
        """
        details = self._output_details[signature]
        # In each signature, the input whose name sorts first has the batch axis.
        batch_size = input_shapes[min(input_shapes)][0]
        batch_factor = batch_size // details["lengths"]["shape"][0]
        self._max_batch_factor = max(self._max_batch_factor, batch_factor)
        arrays = {}
        buffers = {}
        for name in names:
            default_shape = tuple(details[name]["shape"])
            if signature == "step" and name in input_shapes:
                shape = input_shapes[name]
            elif default_shape:
                shape = (default_shape[0] * batch_factor, *default_shape[1:])
            else:
                shape = ()
            capacity = math.prod(default_shape) * self._max_batch_factor
            memory = aligned_empty(capacity, details[name]["dtype"])
            arrays[name] = memory[: math.prod(shape)].reshape(shape)
            buffers[name] = self._wrap_as_buffer(memory)
        return arrays, buffers

    def _input_buffers(self, signature: str, inputs: Arrays) -> Buffers:
        """Copies the `inputs` of a signature into new buffers of the runtime."""
        self._resize_inputs(signature, _shapes(inputs))
        buffers = {}
        for name, array in inputs.items():
            buffers[name] = self._model.create_input_buffer_by_name(signature, name)
            buffers[name].write(array)
        return buffers

    def _resize_inputs(self, signature: str, shapes: Shapes) -> None:
        """Tells the runtime of each input whose shape is not the one it expects."""
        current_shapes = self._input_shapes[signature]
        for name, shape in shapes.items() - current_shapes.items():
            self._model.resize_input_tensor_by_name(signature, name, shape)
            self._last_run_shapes.pop(signature, None)
        current_shapes.update(shapes)


def _file_version(path: Path) -> tuple[int, int] | None:
    """Changes when the file is replaced, and is `None` once it is gone."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _num_threads() -> int:
    """One thread for each core that the process may use, up to a limit."""
    if hasattr(os, "sched_getaffinity"):
        num_cores = len(os.sched_getaffinity(0))
    else:
        num_cores = os.cpu_count() or 1
    return min(num_cores, _MAX_THREADS)


def _shapes(arrays: Arrays) -> Shapes:
    return {name: array.shape for name, array in arrays.items()}


def aligned_empty(count: int, dtype: DTypeLike) -> np.ndarray:
    """An uninitialized vector of `count` items, which the runtime can use in place."""
    num_bytes = count * np.dtype(dtype).itemsize
    # Room to align the start, and as much again since XNNPACK may read past the end.
    memory = np.empty(num_bytes + 2 * _ALIGNMENT, "uint8")
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + num_bytes].view(dtype)


@functools.cache
def _environment() -> "Environment":
    """The one environment of the process, since each logs as it starts and ends."""
    from ai_edge_litert.compiled_model import Environment, TensorBuffer

    # The first use of a buffer logs too. Provoke that now, while the log is hidden.
    array = aligned_empty(1, "int32")
    TensorBuffer.create_from_host_memory(array).write(array)
    return Environment.create()

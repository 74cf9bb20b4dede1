"""LiteRT's two Python runtimes, behind one way to call a signature with arrays."""

import abc
import functools
import math
import os
import threading
from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_samplers import _native_logs
from keras_samplers.models.litert.manifest import SIGNATURES

Arrays = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]
Buffers = dict[str, Any]
_ALIGNMENT = 64  # Of memory that the runtime uses in place.
_NOISE = rb"(INFO|WARNING): (\[|Created)"


def _threads() -> int:
    """Beyond a few, they wait for memory and for each other."""
    usable = getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count() or 1))
    return min(len(usable(0)), 8)


def state_of(outputs: Mapping[str, Any]) -> Arrays:
    return {name: x for name, x in outputs.items() if name.startswith("state_")}


class Stepper(NamedTuple):
    step: Callable[[], Arrays]  # Gives the outputs but the state, until the next call.
    outputs: Callable[[], Arrays]  # Gives all of the latest.


class Runtime(abc.ABC):
    """A loaded file, which threads may share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @abc.abstractmethod
    def run(self, signature: str, **inputs: np.ndarray) -> Arrays: ...

    def stepper(self, outputs: Arrays, in_place: Container[str]) -> Stepper:
        """To go on from `outputs`. A step may overwrite the state `in_place`."""
        latest = dict(outputs)

        def step() -> Arrays:
            latest.update(self.run("step", **state_of(latest)))
            return latest

        return Stepper(step, latest.copy)

    def functions(self) -> dict[str, Callable[..., Arrays]]:
        return {name: functools.partial(self.run, name) for name in SIGNATURES}


class Interpreted(Runtime):
    def __init__(self, path: Path) -> None:
        from ai_edge_litert.interpreter import Interpreter

        super().__init__()
        interpreter = Interpreter(model_path=str(path), num_threads=_threads())
        self._runners = {x: interpreter.get_signature_runner(x) for x in SIGNATURES}

    def run(self, signature: str, **inputs: np.ndarray) -> Arrays:
        with self._lock:
            return self._runners[signature](**inputs)


class Compiled(Runtime):
    """`CompiledModel` takes one buffer as input and output, so no cache is copied."""

    def __init__(self, path: Path) -> None:
        from ai_edge_litert import compiled_model as api

        super().__init__()
        # With a cache, the signatures share one packed copy of the weights.
        cpu = api.CpuOptions(_threads(), xnnpack_weight_cache_path=":memory")
        options = api.Options(cpu_options=cpu)
        with _native_logs.hidden(_NOISE):
            model = api.CompiledModel.from_file(
                str(path), None, _environment(), options
            )
        self._model, self._from_memory = model, api.TensorBuffer.create_from_host_memory
        self._outputs = {x: model.get_output_tensor_details(x) for x in SIGNATURES}
        self._ran: dict[str, Shapes] = {}  # Unless it was resized since.
        self._most_times = 1  # The largest batch so far, over the default one.
        self._shapes = {
            x: {
                k: tuple(y["shape"])
                for k, y in model.get_input_tensor_details(x).items()
            }
            for x in SIGNATURES
        }

    def run(self, signature: str, **inputs: np.ndarray) -> Arrays:
        with self._lock:
            return self._run(
                signature, _shapes(inputs), self._buffers(signature, inputs)
            )

    def stepper(self, outputs: Arrays, in_place: Container[str]) -> Stepper:
        state = state_of(outputs)
        shapes, types = _shapes(state), {name: x.dtype for name, x in state.items()}
        with self._lock:
            one = self._buffers("step", state)
            copied = {name: x for name, x in state.items() if name not in in_place}
            turns = [one, one | self._buffers("step", copied)]
            fields, lent = self._room("step", shapes, outputs.keys() - state.keys())

        def step() -> Arrays:
            with self._lock:
                if self._ran.get("step") == shapes:
                    self._model.run_by_name("step", turns[0], turns[1] | lent)
                else:  # The state's own buffers may be too small: see `_room`.
                    for name, x in self._run("step", shapes, turns[0]).items():
                        if name in fields:
                            fields[name][...] = x
                        else:
                            turns[1][name].write(x)
            turns.reverse()
            return fields

        def latest() -> Arrays:
            return fields | {
                name: turns[0][name].read(math.prod(x), types[name]).reshape(x)
                for name, x in shapes.items()
            }

        return Stepper(step, latest)

    def _run(self, signature: str, shapes: Shapes, inputs: Buffers) -> Arrays:
        self._resize(signature, shapes)
        outputs, lent = self._room(signature, shapes, self._outputs[signature])
        self._model.run_by_name(signature, inputs, lent)
        self._ran[signature] = shapes
        return outputs

    def _room(
        self, signature: str, inputs: Shapes, names: Iterable[str]
    ) -> tuple[Arrays, Buffers]:
        """Arrays for outputs, and the same memory as buffers.

        The runtime learns an output's shape only by running, so it wants a buffer to
        hold what the last run gave too. Memory that is never written costs nothing.
        """
        details, arrays, buffers = self._outputs[signature], {}, {}
        # By name, the first input and the first leaf of the state have the batch.
        times = inputs[min(inputs)][0] // details["lengths"]["shape"][0]
        self._most_times = max(self._most_times, times)
        for name in names:
            usual = tuple(details[name]["shape"])
            shape = (*(rows * times for rows in usual[:1]), *usual[1:])
            shape = inputs.get(name, shape) if name.startswith("state_") else shape
            memory = _empty(math.prod(usual) * self._most_times, details[name]["dtype"])
            arrays[name] = memory[: math.prod(shape)].reshape(shape)
            buffers[name] = self._from_memory(memory)
        return arrays, buffers

    def _buffers(self, signature: str, inputs: Arrays) -> Buffers:
        self._resize(signature, _shapes(inputs))
        buffers = {}
        for name, x in inputs.items():
            buffers[name] = self._model.create_input_buffer_by_name(signature, name)
            buffers[name].write(x)
        return buffers

    def _resize(self, signature: str, shapes: Shapes) -> None:
        last = self._shapes[signature]
        for name, shape in shapes.items() - last.items():
            self._model.resize_input_tensor_by_name(signature, name, shape)
            self._ran.pop(signature, None)
        last.update(shapes)


def _shapes(arrays: Arrays) -> Shapes:
    return {name: x.shape for name, x in arrays.items()}


def _empty(count: int, dtype: Any) -> np.ndarray:
    size = count * np.dtype(dtype).itemsize
    raw = np.empty(size + 2 * _ALIGNMENT, "uint8")  # XNNPACK may read past the end.
    return raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(dtype)


@functools.cache
def _environment() -> Any:
    """One for the process, since each logs as it starts and ends."""
    from ai_edge_litert.compiled_model import Environment, TensorBuffer

    TensorBuffer.create_from_host_memory(one := np.zeros(1, "int32")).write(
        one
    )  # Logs.
    return Environment.create()

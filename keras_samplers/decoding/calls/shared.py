"""The programs that the direct calls of all samplers share."""

from collections.abc import Hashable
from typing import Any

from keras_samplers import backend
from keras_samplers.backend import Mode
from keras_samplers.decoding.programs import Program, Programs
from keras_samplers.decoding.strategy import Strategy

_PROGRAMS = Programs()


def program(strategy: Strategy, *functions: Any) -> Program:
    """The one for samplers like this, and the user's `functions`."""
    return _PROGRAMS.get(strategy.config, strategy.structure, *functions)


def params(
    strategy: Strategy, program: Program, mode: Mode, call: Hashable
) -> dict[str, Any]:
    """`Batch.params`. `call` names the form and the shapes.

    In eager code and in a caller's trace, a setting that is off is left out.
    """
    if not backend.compiles(mode):
        return strategy.tensors()
    return strategy.tensors(program.family.layout((mode, call), strategy.shared_layout))


def tables(strategy: Strategy, mode: Mode) -> dict[str, Any]:
    """`Batch.tables`."""
    return strategy.tables(shared=backend.compiles(mode))

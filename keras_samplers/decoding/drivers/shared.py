"""The cache of programs that the direct calls of all samplers share."""

from collections.abc import Hashable

from keras_samplers import backend
from keras_samplers.backend import Mode
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding.programs import Program, Programs
from keras_samplers.decoding.strategy import Strategy

_PROGRAMS = Programs()


def program(strategy: Strategy, *functions: object) -> Program:
    """Returns the programs for samplers like this one, on the user's `functions`."""
    return _PROGRAMS.get(strategy.config, strategy.structure, *functions)


def params(
    strategy: Strategy, program: Program, mode: Mode, call_key: Hashable
) -> dict[str, Tensor | int]:
    """Returns `Batch.params`. `call_key` identifies the call's form and shapes.

    In eager code and inside a caller's trace, settings that are off are left out.
    """
    if not backend.compiles(mode):
        return strategy.tensors()
    layout = program.family.layout((mode, call_key), strategy.shared_layout)
    return strategy.tensors(layout)


def tables(strategy: Strategy, mode: Mode) -> dict[str, Tensor]:
    """Returns `Batch.tables`."""
    return strategy.tables(shared=backend.compiles(mode))

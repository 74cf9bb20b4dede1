"""A sampler's settings as inputs of a compiled program.

A sampler states its `Params` on the host. A program is compiled for a `Layout`, which
says which params it takes and how long each list may be. The program serves every
sampler whose params fit that layout, since each param has a value that turns it off.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from keras_samplers.datatypes.aliases import Tensor

ParamValue: TypeAlias = float | list[int] | list[float] | list[list[int]]


class Param(NamedTuple):
    """One setting of one row.

    Attributes:
        value: A number, a list of numbers or a list of lists. If it equals `off`, only
            a shared program takes it, since the next sampler may well turn it on.
        off: The value that a row without this setting gets, which also pads a list. Its
            type chooses between int32 and float32.
        structural: Whether it is so costly that samplers without it should not share
            its program, unless they are in the same batch.
    """

    value: ParamValue
    off: int | float
    structural: bool = False


class Size(NamedTuple):
    """An integer that is fixed when tracing. A program takes the largest of its rows'.

    Attributes:
        needed: The smallest value that serves this row, or 0 if it needs none.
        shared: The value to compile for, so that similar settings share a program.
    """

    needed: int
    shared: int


class Slot(NamedTuple):
    """The room that a program has for one `Param` or `Size`.

    Attributes:
        shape: The shape of one row's value. For a `Size` it holds just that integer.
        off: `Param.off`, or `None` for a `Size`.
    """

    shape: tuple[int, ...]
    off: int | float | None


Params: TypeAlias = dict[str, Param | Size]
Layout: TypeAlias = dict[str, Slot]
_DTYPES: dict[type, str] = {int: "int32", float: "float32"}


def capacity(length: int) -> int:
    """Rounds `length` up to one of 4, 16, 64, 256, ..."""
    bits = (length - 1).bit_length()
    return 4 ** max((bits + 1) // 2, 1)


def _shape(value: ParamValue) -> tuple[int, ...]:
    if not isinstance(value, list):
        return ()
    if not isinstance(value[0], list):
        return (len(value),)
    return len(value), max(len(row) for row in value if isinstance(row, list))


def layout_of(params: Params, shared: bool) -> Layout:
    """Returns the exact layout for `params`, or a roomier one if it is `shared`."""
    layout = {}
    for name, param in params.items():
        if isinstance(param, Size):
            if shared or param.needed:
                layout[name] = Slot((param.shared if shared else param.needed,), None)
        elif shared:
            layout[name] = Slot(tuple(map(capacity, _shape(param.value))), param.off)
        elif param.value != param.off:
            layout[name] = Slot(_shape(param.value), param.off)
    return layout


def union(layouts: Iterable[Layout]) -> Layout:
    """Returns the smallest layout that serves all of `layouts`."""
    merged: Layout = {}
    for layout in layouts:
        for name, slot in layout.items():
            shape_so_far = merged.get(name, slot).shape
            merged[name] = Slot(tuple(map(max, shape_so_far, slot.shape)), slot.off)
    return dict(sorted(merged.items()))


@np.errstate(over="ignore")  # A number too large for float32 becomes infinite.
def stack(rows: Sequence[Params], layout: Layout) -> dict[str, Tensor]:
    """Returns an array `[R, ...]` for each `Param` in `layout`; an int for a `Size`."""
    stacked: dict[str, Tensor] = {}
    for name, slot in layout.items():
        if slot.off is None:
            stacked[name] = slot.shape[0]
        else:
            stacked[name] = np.stack([_fill(slot, row.get(name)) for row in rows])
    return stacked


def _fill(slot: Slot, param: Param | Size | None) -> np.ndarray:
    """Returns one row's value, padded to the slot's shape. Without one it is off."""
    filled = np.full(slot.shape, slot.off, _DTYPES[type(slot.off)])
    if not isinstance(param, Param):
        return filled
    if not slot.shape:
        filled[()] = param.value
        return filled
    lists: Any = param.value if len(slot.shape) == 2 else [param.value]
    for row, values in zip(np.atleast_2d(filled), lists, strict=False):
        row[: len(values)] = values
    return filled


def column(params: Mapping[str, Tensor], name: str) -> Tensor:
    """Returns a param as `[R, 1]`, to broadcast against logits; `None` if absent."""
    return params[name][:, None] if name in params else None

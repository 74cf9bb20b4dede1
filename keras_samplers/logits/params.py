"""A sampler's settings as inputs of a compiled program.

A sampler states its `Params` on the host. A `Layout` is what a program is compiled
for: which of them it takes, and the capacity of each list. It serves every sampler
whose params fit, since each has a value at which it changes nothing.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np


class Param(NamedTuple):
    """A number, a list of numbers or a list of lists, for one row.

    Attributes:
        value: The setting. If it equals `off`, only a shared program takes it: that
            announces a setting which the next sampler may well turn on.
        off: What a row without this setting gets, and what pads a list. Its type
            chooses int32 or float32.
        structural: Whether it costs too much for samplers without it to share its
            program, unless they are in one batch.
    """

    value: Any
    off: int | float
    structural: bool = False


class Size(NamedTuple):
    """An integer that is fixed when tracing. A program takes the largest of its rows'.

    Attributes:
        needed: The least that serves this row; 0 if it can do without.
        shared: What to compile for, so that like settings share a program.
    """

    needed: int
    shared: int


class Slot(NamedTuple):
    """The place of one `Param` in a program. For a `Size`, `off` is `None`."""

    shape: tuple[int, ...]
    off: int | float | None


Params: TypeAlias = dict[str, Param | Size]
Layout: TypeAlias = dict[str, Slot]
_DTYPES: dict[type, str] = {int: "int32", float: "float32"}


def capacity(length: int) -> int:
    """The next of 4, 16, 64, 256, ..."""
    return 4 ** max(-(-(length - 1).bit_length() // 2), 1)


def _shape(value: Any) -> tuple[int, ...]:
    if not isinstance(value, list):
        return ()
    nested = isinstance(value[0], list)
    return (len(value), max(map(len, value))) if nested else (len(value),)


def layout_of(params: Params, shared: bool) -> Layout:
    """The layout for `params` alone, or a roomier one for a `shared` program."""
    layout = {}
    for name, x in params.items():
        if isinstance(x, Size):
            if shared or x.needed:
                layout[name] = Slot((x.shared if shared else x.needed,), None)
        elif shared or x.value != x.off:
            shape = _shape(x.value)
            layout[name] = Slot(tuple(map(capacity, shape)) if shared else shape, x.off)
    return layout


def union(layouts: Iterable[Layout]) -> Layout:
    """The smallest layout that serves all of `layouts`."""
    merged: Layout = {}
    for layout in layouts:
        for name, slot in layout.items():
            before = merged.get(name, slot).shape
            merged[name] = Slot(tuple(map(max, before, slot.shape)), slot.off)
    return dict(sorted(merged.items()))


@np.errstate(over="ignore")  # A number too large for float32 becomes infinite.
def stack(rows: Sequence[Params], layout: Layout) -> dict[str, Any]:
    """An array `[rows, ...]` for each `Param` in `layout`; an int for each `Size`."""
    return {
        name: slot.shape[0]
        if slot.off is None
        else np.stack([_fill(slot, row.get(name)) for row in rows])
        for name, slot in layout.items()
    }


def _fill(slot: Slot, param: Any) -> np.ndarray:
    filled = np.full(slot.shape, slot.off, _DTYPES[type(slot.off)])
    if param is None:
        return filled
    if not slot.shape:
        filled[()] = param.value
        return filled
    lists = param.value if len(slot.shape) == 2 else [param.value]
    for row, values in zip(np.atleast_2d(filled), lists, strict=False):
        row[: len(values)] = values
    return filled


def column(params: dict[str, Any], name: str) -> Any:
    """A number for each row as `[R, 1]`, to go with logits; `None` if it is absent."""
    return params[name][:, None] if name in params else None

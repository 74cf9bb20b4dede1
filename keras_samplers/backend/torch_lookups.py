"""Checks the indices of look-ups on the host.

On a GPU, an index beyond a table fails an assertion, after which the process can use
that GPU no more.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import torch


class _CheckedLookups(torch.overrides.TorchFunctionMode):
    """Intercepts the function with which Keras looks up an embedding."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if function is torch.nn.functional.embedding:
            indices, table = args[:2]
            if not indices.is_meta and (indices >= len(table)).any():
                raise IndexError(f"An index is beyond a table of {len(table)} rows.")
        return function(*args, **kwargs or {})


def checked_lookups() -> contextlib.AbstractContextManager[object]:
    return _CheckedLookups()

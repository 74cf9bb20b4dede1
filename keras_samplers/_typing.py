"""Names for values whose type depends on the Keras backend."""

from collections.abc import Callable
from typing import Any, TypeAlias

Tensor: TypeAlias = Any
Tree: TypeAlias = Any  # Tensors nested in tuples, lists and dicts.
NextFn: TypeAlias = Callable[[Tensor, Tree, Tensor], tuple[Tensor, Tensor, Tree]]

"""Type aliases for values whose class depends on the Keras backend."""

from collections.abc import Callable
from typing import Any, TypeAlias

# A tensor of TensorFlow, JAX or PyTorch. They have no common base class.
Tensor: TypeAlias = Any
# Tensors nested in tuples, lists and dicts.
Tree: TypeAlias = Any
# KerasHub's `next(prompt, cache, index)`. It returns `(logits, hidden_states, cache)`.
NextFn: TypeAlias = Callable[[Tensor, Tree, Tensor], tuple[Tensor, Tensor, Tree]]

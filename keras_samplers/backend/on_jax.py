"""JAX: the native ops, and batches that are sharded by `keras.distribution`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import keras
import numpy as np
from jax import lax
from jax import numpy as jnp

from keras_samplers._typing import Tensor, Tree
from keras_samplers.backend import defaults
from keras_samplers.backend.defaults import (  # noqa: F401
    arange,
    attend,
    cast,
    constant,
    dense,
    effective_mode,
    matmul,
    mix,
    normalize,
    on_device_of,
    place,
    repair_unless,
    reshape,
    scatter_add,
    scatter_max,
    split_words,
    step_mode,
    swap_axes,
    swap_halves,
    to_ragged,
    to_row,
    untouched,
    user_function,
    value_of,
    word,
    word_constant,
    xor,
)
from keras_samplers.backend.jax_control import (  # noqa: F401
    Compiled,
    close_over,
    compiles,
    is_tracing,
    next_seed,
    output_shapes,
    subroutine,
    while_loop,
)

T = TypeVar("T")

register_dataclass = jax.tree_util.register_dataclass


def outside_trace(make: Callable[[], T]) -> T:
    with jax.ensure_compile_time_eval():
        return make()


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def repeat(
    times: int, condition: Any, body: Callable[[Tree], Tree], state: Tree
) -> Tree:
    return while_loop(condition, body, state)


retry = repeat


def choose(
    sound: Any, fast: Callable[[], Tensor], safe: Callable[[], Tensor]
) -> Tensor:
    return lax.cond(sound(), fast, safe) if is_tracing() else safe()


def known_value(x: Tensor) -> np.ndarray | None:
    return None if isinstance(x, jax.core.Tracer) else np.asarray(x)


def require(condition: Tensor, message: str) -> None:
    if known_value(condition) is not None and not np.all(np.asarray(condition)):
        raise ValueError(message)


def argmax(x: Tensor) -> Tensor:
    return lax.argmax(x, x.ndim - 1, jnp.int32)


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    values, indices = lax.top_k(jnp.where(x == 0.0, 0.0, x), k)
    # Left to fuse with what follows, XLA turns the top-k into a full sort.
    return lax.optimization_barrier((values, indices))


def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return jnp.take(x, indices, axis=axis, mode="clip")


def gather_each(x: Tensor, indices: Tensor) -> Tensor:
    return jax.vmap(gather)(x, indices)


def update(x: Tensor, new: Tensor, start: Tensor, axis: int) -> Tensor:
    return lax.dynamic_update_slice_in_dim(x, new, jnp.maximum(start, 0), axis)


def overwrite(cache: Tensor, new: Tensor, start: Tensor) -> Tensor:
    return update(cache, new, start, 2)


def xor_shift(x: Tensor, bits: int) -> Tensor:
    return x ^ (x >> np.uint32(bits))


def float_from_bits(x: Tensor) -> Tensor:
    return lax.bitcast_convert_type(x, jnp.float32)


class Replicas(defaults.Replicas):
    """One program spans all devices, so there is one batch at a time."""

    def __init__(self, model: Any) -> None:
        self._distribution = distribution = keras.distribution.distribution()
        if distribution is not None:
            mesh = distribution.device_mesh
            axis = list(mesh.axis_names).index(distribution.batch_dim_name)
            self.rows = mesh.shape[axis]

    def place(self, x: Tensor) -> Tensor:
        if self._distribution is None or len(x) % self.rows:
            return x
        return keras.distribution.distribute_tensor(
            x, self._distribution.get_data_layout(x.shape)
        )

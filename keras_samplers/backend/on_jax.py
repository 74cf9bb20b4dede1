"""The JAX backend: native ops, and batches sharded by `keras.distribution`.

The TensorFlow modules and `defaults.py` document these functions.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import keras
import numpy as np
from jax import lax
from jax import numpy as jnp
from keras import ops  # noqa: F401

from keras_samplers.backend import defaults
from keras_samplers.backend.defaults import (  # noqa: F401
    arange,
    attend,
    attend_live,
    cast,
    checked_lookups,
    constant,
    dense,
    effective_mode,
    has_dynamic_shapes,
    matmul,
    normalize,
    on_device_of,
    repair_unless,
    reshape,
    scatter_add,
    scatter_max,
    softmax_weighted_sum,
    split_words,
    step_mode,
    stored,
    swap_axes,
    swap_halves,
    to_ragged,
    to_row,
    to_word,
    user_function,
    value_of,
    without_autograph,
    word_constant,
    write_index,
    xor,
)
from keras_samplers.backend.jax_checksum import checksum_function  # noqa: F401
from keras_samplers.backend.jax_control import (  # noqa: F401
    CompiledFunction,
    close_over,
    compiles,
    is_tracing,
    next_seed,
    output_shapes,
    subroutine,
    while_loop,
)
from keras_samplers.datatypes.aliases import Tensor, Tree

T = TypeVar("T")

register_dataclass = jax.tree_util.register_dataclass


def outside_trace(create: Callable[[], T]) -> T:
    with jax.ensure_compile_time_eval():
        return create()


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def repeat(
    times: int,
    condition: Callable[[Tree], Tensor],
    body: Callable[[Tree], Tree],
    state: Tree,
) -> Tree:
    return while_loop(condition, body, state)


def retry(
    times: int,
    condition: Callable[[Tree], Tensor],
    body: Callable[[Tree], Tree],
    state: Tree,
    usual_times: int,
) -> Tree:
    return repeat(times, condition, body, state)


pure_loop = while_loop


def shortcut_if(
    condition: Callable[[], Tensor],
    shortcut: Callable[[], Tensor],
    general: Callable[[], Tensor],
) -> Tensor:
    return lax.cond(condition(), shortcut, general) if is_tracing() else general()


def known_value(x: Tensor) -> np.ndarray | None:
    return None if isinstance(x, jax.core.Tracer) else np.asarray(x)


def require(condition: Tensor, message: str) -> None:
    if known_value(condition) is not None and not np.all(np.asarray(condition)):
        raise ValueError(message)


def argmax(x: Tensor) -> Tensor:
    return lax.argmax(x, x.ndim - 1, jnp.int32)


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    # XLA would rank -0.0 below 0.0.
    values, indices = lax.top_k(jnp.where(x == 0.0, 0.0, x), k)
    # If XLA may fuse the top-k with what follows, it turns it into a full sort.
    return lax.optimization_barrier((values, indices))


def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return jnp.take(x, indices, axis=axis, mode="clip")


def gather_each(x: Tensor, indices: Tensor) -> Tensor:
    return jax.vmap(gather)(x, indices)


def update_slice(x: Tensor, new: Tensor, start: Tensor, axis: int) -> Tensor:
    return lax.dynamic_update_slice_in_dim(x, new, jnp.maximum(start, 0), axis)


def write_cache(cache: Tensor, new: Tensor, index: Tensor) -> Tensor:
    return update_slice(cache, new, index, 2)


def xor_shift(x: Tensor, bits: int) -> Tensor:
    return x ^ (x >> np.uint32(bits))


def float_from_bits(x: Tensor) -> Tensor:
    return lax.bitcast_convert_type(x, jnp.float32)


class Replicas(defaults.Replicas):
    """One program spans all devices, so there is one batch at a time."""

    def __init__(self, model: keras.Model) -> None:
        distribution = keras.distribution.distribution()
        self._distribution = distribution
        if distribution is not None:
            mesh = distribution.device_mesh
            batch_axis = list(mesh.axis_names).index(distribution.batch_dim_name)
            self.rows = mesh.shape[batch_axis]

    def shard(self, x: Tensor) -> Tensor:
        if self._distribution is None or len(x) % self.rows:
            return x
        layout = self._distribution.get_data_layout(x.shape)
        return keras.distribution.distribute_tensor(x, layout)

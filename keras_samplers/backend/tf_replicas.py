"""The replicas of a `tf.distribute` strategy."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from keras_samplers.backend import defaults
from keras_samplers.backend.tf_control import pinned


class Replicas(defaults.Replicas):
    """Each worker is given all prompts, runs its share, and gets all results."""

    def __init__(self, model: Any) -> None:
        in_scope = tf.distribute.has_strategy()
        self._strategy = (
            tf.distribute.get_strategy() if in_scope else model.distribute_strategy
        )
        self.count = self._strategy.num_replicas_in_sync

    def map(self, work: Callable[[int], np.ndarray]) -> list[np.ndarray]:
        if self.count == 1:
            return [work(0)]
        strategy = self._strategy
        numbers = strategy.experimental_local_results(
            strategy.experimental_distribute_values_from_function(
                lambda c: c.replica_id_in_sync_group
            )
        )

        def on(device: str, number: Any) -> np.ndarray:
            with pinned(device):
                return work(int(number))

        # Not `strategy.run`: outside a graph it gives the devices their turns in order.
        with ThreadPoolExecutor(len(numbers)) as pool:
            found = pool.map(on, strategy.extended.worker_devices, numbers)
            local = dict(zip(map(int, numbers), found, strict=True))
        values = strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(
                local[int(context.replica_id_in_sync_group)][None]
            )
        )
        try:
            return list(_gatherer(strategy)(values).numpy())
        except tf.errors.OpError as error:
            raise RuntimeError(
                "The workers could not exchange results; one may have died. "
                f"Received: {type(error).__name__}"
            ) from error


@functools.lru_cache(maxsize=1)
def _gatherer(strategy: Any) -> Any:
    """Outside a graph, `gather` would trace anew each time."""
    return tf.function(
        lambda x: strategy.gather(x, axis=0), autograph=False, reduce_retracing=True
    )

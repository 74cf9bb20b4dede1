"""The replicas of a `tf.distribute` strategy."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import tensorflow as tf

from keras_samplers.backend import defaults
from keras_samplers.backend.tf_tracing import pinned
from keras_samplers.datatypes.aliases import Tensor


class Replicas(defaults.Replicas):
    """Each worker is given all prompts, runs its share, and gets all results."""

    def __init__(self, model: keras.Model) -> None:
        if tf.distribute.has_strategy():
            self._strategy = tf.distribute.get_strategy()
        else:
            self._strategy = model.distribute_strategy
        self.count = self._strategy.num_replicas_in_sync

    def map(self, work: Callable[[int], np.ndarray]) -> list[np.ndarray]:
        if self.count == 1:
            return [work(0)]
        local_results = self._run_locally(work)
        values = self._strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(
                local_results[int(context.replica_id_in_sync_group)][None]
            )
        )
        try:
            return list(_gather_function(self._strategy)(values).numpy())
        except tf.errors.OpError as error:
            raise RuntimeError(
                "The workers could not exchange results; one may have died. "
                f"Received: {type(error).__name__}"
            ) from error

    def _run_locally(self, work: Callable[[int], np.ndarray]) -> dict[int, np.ndarray]:
        """Runs this worker's replicas at once, and returns their results by id."""
        strategy = self._strategy
        distributed_ids = strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group
        )
        local_ids = strategy.experimental_local_results(distributed_ids)
        replica_ids = [int(replica_id) for replica_id in local_ids]

        def work_on(device: str, replica_id: int) -> np.ndarray:
            with pinned(device):
                return work(replica_id)

        # Outside a graph, `strategy.run` would run the devices one after another.
        with ThreadPoolExecutor(len(replica_ids)) as pool:
            results = pool.map(work_on, strategy.extended.worker_devices, replica_ids)
            return dict(zip(replica_ids, results, strict=True))


@functools.lru_cache(maxsize=1)
def _gather_function(strategy: tf.distribute.Strategy) -> Callable[..., Tensor]:
    """Returns `strategy.gather` as a graph. Called eagerly, it traces at each call."""
    return tf.function(
        lambda x: strategy.gather(x, axis=0), autograph=False, reduce_retracing=True
    )

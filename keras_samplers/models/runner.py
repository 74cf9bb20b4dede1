"""Runs a sampler and a model on a request."""

from collections.abc import Iterator

import keras
import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.backend import Mode
from keras_samplers.decoding import loop
from keras_samplers.decoding.method import Method
from keras_samplers.decoding.model import Model
from keras_samplers.decoding.result import Result, map_fields
from keras_samplers.models import batching
from keras_samplers.models.adapter import Adapter
from keras_samplers.models.batching import Batch
from keras_samplers.models.request import Request

_DEFAULT_PROMPTS, _DEFAULT_ROWS = 32, 64


class Runner:
    """The compiled programs of one model with one method."""

    def __init__(self, adapter: Adapter, method: Method) -> None:
        self.adapter = adapter
        self.method = method
        self._whole = backend.Compiled(self.whole)

    def whole(self, batch: Batch, detailed: bool) -> Result:
        """Prefill and loop, as one pure function."""
        method, task = self.method, batch.task()
        binding = self.adapter.bind(task, batch.extras)
        if method.needs_hidden:
            task = task._replace(hidden=binding.hidden)
        model = Model(binding.next, "int32", method.width, method.batch_beams)
        search = method.search(task, detailed)
        outcome = loop.run(search, model, binding.cache, method.returned)
        return outcome.to_result(task, method.returned)

    def results(
        self,
        request: Request,
        mode: Mode | None,
        *,
        detailed: bool,
        batch_size: int | None,
        verbose: bool | None,
    ) -> Iterator[tuple[np.ndarray, Result]]:
        """For each batch, its prompts' numbers and a result that begins with them."""
        count = len(request.prompts)
        if not count:
            return
        if batch_size is None:
            batch_size = max(
                min(_DEFAULT_PROMPTS, _DEFAULT_ROWS // self.method.width), 1
            )
        progress = None
        if count > batch_size if verbose is None else verbose:
            progress = keras.utils.Progbar(count, unit_name="prompt")
            progress.update(0)
        for numbers, batch in batching.batches(
            request, batch_size, self.adapter.context
        ):
            result = self._whole(mode or self._auto_mode(batch), batch, detailed)
            if progress is not None:
                progress.add(len(numbers))
            yield numbers, map_fields(ops.convert_to_numpy, result)

    def _auto_mode(self, batch: Batch) -> Mode:
        """On a CPU the plain graph is faster for one row, and XLA for several."""
        rows = batch.token_ids.shape[0] * self.method.width
        safe = self.adapter.xla_safe and not self.method.runs_user_code
        return Mode.XLA if safe and rows > 1 else Mode.GRAPH

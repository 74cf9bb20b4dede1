"""A sampler and its models as pure functions, for `Runner` and for export."""

from typing import NamedTuple

from keras import ops

from keras_samplers._typing import Tensor
from keras_samplers.decoding import footprint, loop
from keras_samplers.decoding.loop import Carry, Models
from keras_samplers.decoding.method import Method
from keras_samplers.decoding.model import Model
from keras_samplers.decoding.result import Result
from keras_samplers.decoding.task import Task
from keras_samplers.models.adapter import Adapter, Binding, Fan, shared_context


class Batch(NamedTuple):
    """The arguments of `Task.build`, and the model's other inputs."""

    token_ids: Tensor
    kept: Tensor
    limits: Tensor | None
    stop_ids: Tensor | None
    stop_table: Tensor | None
    seeds: Tensor | None
    extras: dict[str, Tensor]

    def task(self) -> Task:
        return Task.build(
            self.token_ids,
            self.kept,
            max_new_tokens=self.limits,
            stop_ids=self.stop_ids,
            seeds=self.seeds,
        )._replace(stop_table=self.stop_table)


class Engine:
    """The models see the first `length` positions of a buffer that may be longer.

    Args:
        method: The sampler.
        adapters: The model, and then any draft model.
    """

    def __init__(self, method: Method, adapters: list[Adapter]) -> None:
        self.method = method
        self.adapters = adapters
        self.context = shared_context(adapters)
        self._fan = Fan(method.width, method.reorders, method.batch_beams is not False)

    def check_memory(self, prompts: int, size: int, length: int, read: int) -> None:
        """For a buffer of `size`. The models see `length` of it, and prefill `read`."""
        method, adapters = self.method, self.adapters
        row_bytes = (
            size * footprint.STATE_BYTES
            + method.step_bytes(adapters[0].vocab_size)
            + sum(adapter.row_bytes(length, self._fan) for adapter in adapters)
            + max(adapter.prefill_bytes(read) for adapter in adapters) // method.width
        )
        footprint.check(prompts, method.width, length, row_bytes)

    def bind(self, batch: Batch, length: int) -> list[Binding]:
        task = batch.task()
        return [x.bind(task, batch.extras, length, self._fan) for x in self.adapters]

    def prefill(self, batch: Batch, bindings: list[Binding], detailed: bool) -> Carry:
        task = batch.task()
        (cache, hidden), *drafts = (binding.prefill() for binding in bindings)
        if self.method.needs_hidden and hidden is not None:
            spare = batch.kept.shape[1] - hidden.shape[1]
            task = task._replace(hidden=ops.pad(hidden, [[0, 0], [0, spare], [0, 0]]))
        carry = Carry(self.method.search(task, detailed).init(), cache)
        if not drafts:
            return carry
        return carry._replace(draft_cache=drafts[0][0], draft_index=task.start)

    def advance(
        self,
        batch: Batch,
        bindings: list[Binding],
        carry: Carry,
        length: int,
        detailed: bool,
        rounds: Tensor | None = None,
    ) -> Carry:
        """Runs until the search ends, outgrows `length`, or has had its `rounds`."""
        part = length if length < batch.kept.shape[1] else None
        target, *drafts = (
            Model(x.stepper(), "int32", self._fan.width, self._fan.together, part)
            for x in bindings
        )
        search = self.method.search(batch.task(), detailed)
        return loop.run(
            self.method.advance, search, Models(target, *drafts), carry, rounds
        )

    def report(
        self, batch: Batch, carry: Carry, detailed: bool
    ) -> tuple[Result, Tensor]:
        """The result so far, and whether the search goes on."""
        task, count = batch.task(), self.method.returned
        search = self.method.search(task, detailed)
        result = search.finalize(carry.state, count).to_result(task, count)
        return result, search.running(carry.state)

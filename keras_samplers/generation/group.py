"""Groups the prompts that can share a batch, and lays their batches out."""

import collections
import dataclasses
import functools
import math
import warnings
from collections.abc import Hashable, Iterator

import numpy as np

from keras_samplers.backend import Mode
from keras_samplers.decoding import alignment
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.buckets import bucket, fine_bucket
from keras_samplers.decoding.programs import config_key
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.decoding.search.speculation import SpeculationConfig
from keras_samplers.generation import constraint_tables, source_layout
from keras_samplers.generation.request import Request
from keras_samplers.generation.scheduled_batch import ScheduledBatch
from keras_samplers.logits.processors.stop_strings import StopStrings
from keras_samplers.models.adapters.model_set import ModelSet
from keras_samplers.text.prompt_batch import SOURCE_MASK, mask_ends, resize
from keras_samplers.text.prompt_constraint import PromptConstraint

# By default a batch has at most this many prompts, and this many rows with their beams.
_DEFAULT_PROMPTS = 32
_DEFAULT_ROWS = 64
_SHORTEST_BUFFER = 1024  # The search's state is cheap, so one size serves most calls.


@dataclasses.dataclass(frozen=True)
class Group:
    """The prompts that have one search config, mode, stop strings and source shape.

    Their batches come in few distinct shapes, since each shape is compiled.

    Attributes:
        mode: `None` for "auto".
    """

    request: Request
    prompt_indices: np.ndarray
    config: SearchConfig
    mode: Mode | None

    @property
    def models(self) -> ModelSet:
        """The model, with its draft if the search needs one."""
        if self.config.needs_draft and self.request.models_with_draft:
            return self.request.models_with_draft
        return self.request.pipeline.models

    @property
    def batch_size(self) -> int:
        """The most prompts in a batch."""
        fitting = _DEFAULT_ROWS // self.config.rows_per_prompt
        return self.request.batch_size or max(min(_DEFAULT_PROMPTS, fitting), 1)

    @property
    def has_several_batches(self) -> bool:
        return len(self.prompt_indices) > self.batch_size

    @property
    def generates_nothing(self) -> bool:
        return not self.request.limits.max_new_tokens[self.prompt_indices].any()

    @functools.cached_property
    def can_refill(self) -> bool:
        """Whether a row that ends can give its place to a waiting prompt."""
        replicas = self.request.pipeline.replicas
        on_one_device = replicas.count == replicas.rows == 1
        return self.has_several_batches and self._pads_left and on_one_device

    @functools.cached_property
    def longest_refill(self) -> int:
        """The longest buffer that a refill can need.

        A prompt may join beside a row that is almost done, and run to its own limit.
        """
        limits = self.request.limits.max_new_tokens[self.prompt_indices]
        lengths = self.request.prompts.lengths[self.prompt_indices]
        return int((lengths + limits).max() + limits.max())

    def batches(self) -> Iterator[ScheduledBatch]:
        """All the prompts, in batches of one size. Similar prompts go together."""
        if not self.request.prompts.divisible:
            yield self.lay_out(self.prompt_indices)
            return
        count = len(self.prompt_indices)
        replicas = self.request.pipeline.replicas
        rounds = math.ceil(count / (self.batch_size * replicas.count))
        parts = np.array_split(self._sorted(), min(rounds * replicas.count, count))
        rows = min(fine_bucket(len(parts[0])), self.batch_size)
        rows += -rows % replicas.rows  # Each device gets as many.
        for part in parts:
            yield self.lay_out(part, rows)

    def lay_out(
        self,
        prompt_indices: np.ndarray,
        rows: int | None = None,
        left_padding: np.ndarray | None = None,
    ) -> ScheduledBatch:
        """Makes the batch of these prompts.

        Args:
            prompt_indices: The prompts, by their place in the request.
            rows: How many rows to fill up to. By default there is no filler.
            left_padding: How far to move each prompt to the right. By default they all
                end at one position, so that no row waits for a longer prompt.
        """
        request = self.request
        row_prompts = np.resize(prompt_indices, rows or len(prompt_indices))
        prompts = request.prompts
        if prompts.divisible:
            prompts = prompts.take(row_prompts)
        lengths = prompts.lengths
        limits = resize(request.limits.max_new_tokens[prompt_indices], len(row_prompts))
        if left_padding is None:
            left_padding = (lengths.max() - lengths) * self._pads_left
        starts = left_padding + lengths

        token_ids = prompts.token_ids
        prompt_mask = prompts.mask
        model_inputs = prompts.model_inputs
        if prompts.fixed:
            end = token_ids.shape[1]
        else:
            end = int((starts + limits).max())
            size = self._buffer_length(end)
            token_ids = alignment.roll(resize(token_ids, size), left_padding)
            prompt_mask = alignment.roll(resize(prompt_mask, size), left_padding)
            models = self.models
            model_inputs = source_layout.lay_out(
                prompts, models.encoder_decoder, models.context
            )

        constraints = [request.constraints[i] for i in row_prompts]
        params, tables = constraint_tables.batch_inputs(constraints, self._a_constraint)
        tables = tables | dict(self.models.adapters[0].processor_tables)
        if self._pads_left:
            params = params | {"padding": left_padding.astype("int32")}
        if (automaton := request.stop_automata[prompt_indices[0]]) is not None:
            tables = tables | StopStrings.batch_tables(automaton.transitions)
        batch = Batch(
            token_ids=token_ids,
            prompt_mask=prompt_mask,
            params=params,
            tables=tables,
            model_inputs=model_inputs,
            start=np.int32(starts.min()),
            max_new_tokens=limits,
            stop_ids=request.stop_ids,
            seeds=request.seeds[row_prompts],
            generate_mask=np.arange(token_ids.shape[1]) >= starts[:, None],
        )
        return ScheduledBatch(
            prompt_indices=prompt_indices,
            batch=batch,
            sampler_params=[request.strategies[i].params for i in row_prompts],
            left_padding=left_padding,
            longest_prompt=int(lengths.max()),
            end=end,
            resizable=not prompts.fixed,
        )

    @property
    def _pads_left(self) -> bool:
        all_can = all(adapter.allows_left_padding for adapter in self.models.adapters)
        return all_can and not self.request.prompts.fixed

    @functools.cached_property
    def _a_constraint(self) -> PromptConstraint | None:
        """The constraint of any prompt that has one."""
        constraints = (self.request.constraints[i] for i in self.prompt_indices)
        return next(filter(None, constraints), None)

    def _sorted(self) -> np.ndarray:
        """The prompt indices by limit, then by source length, then by length."""
        prompts = self.request.prompts
        indices = self.prompt_indices
        keys = [prompts.lengths[indices]]
        if SOURCE_MASK in prompts.model_inputs:
            keys.append(mask_ends(prompts.model_inputs[SOURCE_MASK][indices] > 0))
        # Long answers first, or one that starts last would keep a whole batch going.
        _, limit_exponents = np.frexp(self.request.limits.max_new_tokens[indices])
        keys.append(-limit_exponents)
        return indices[np.lexsort(keys)]

    def _buffer_length(self, end: int) -> int:
        """The rounded length of the search's buffers, for rows that reach to `end`."""
        # To merge their states, the batches of a group need buffers of one length.
        needed = self.longest_refill if self.can_refill else end
        shortest = _SHORTEST_BUFFER
        if self.config.needs_hidden:  # Hidden states are not cheap to keep.
            shortest = self.models.adapters[0].min_buffer_length
        length = bucket(max(needed, shortest))
        context = self.models.context
        return context if context and needed <= context < length else length


def group_prompts(request: Request) -> list[Group]:
    """Splits the prompts of a request into those that can share a batch."""
    outgrows_draft = _outgrows_draft(request)
    members: dict[Hashable, list[int]] = collections.defaultdict(list)
    searches: dict[Hashable, tuple[SearchConfig, Mode | None]] = {}

    @functools.cache
    def source_shapes(with_draft: bool) -> list[tuple[int, ...]]:
        models = (with_draft and request.models_with_draft) or request.pipeline.models
        return source_layout.batch_shapes(request.prompts, models.encoder_decoder)

    for i, strategy in enumerate(request.strategies):
        config = strategy.config
        if request.top_log_probs:
            config = dataclasses.replace(config, top_log_probs=request.top_log_probs)
        if outgrows_draft[i]:
            assert isinstance(config, SpeculationConfig)
            config = config.without_speculation()
        mode = request.pipeline.mode or strategy.mode
        source_shape = source_shapes(config.needs_draft)[i]
        key = config_key(config), mode, request.stop_automata[i], source_shape
        members[key].append(i)
        searches[key] = config, mode
    if len(members) > 1 and not request.prompts.divisible:
        raise ValueError(
            "These inputs cannot be split by prompt, so all their samplers must share "
            f"a batch. Received: samplers that need {len(members)} batches"
        )
    return [Group(request, np.array(members[key]), *searches[key]) for key in members]


def _outgrows_draft(request: Request) -> np.ndarray:
    """bool `[B]`: the prompts that may not fit their draft model's context.

    They go without the draft, with a warning. That changes only their speed.
    """
    prompts = request.prompts
    models = request.models_with_draft
    if models is None:
        return np.zeros(len(prompts), bool)
    context = source_limit = models.adapters[1].context
    if (spec := models.encoder_decoder) is not None:
        source_limit = spec.max_source_length
    ends = prompts.lengths + request.limits.max_new_tokens
    if prompts.fixed:
        ends = np.maximum(ends, request.limits.length)
    outgrows = ends > (context or math.inf)
    if SOURCE_MASK in prompts.model_inputs:
        source_lengths = mask_ends(prompts.model_inputs[SOURCE_MASK] > 0)
        outgrows |= source_lengths > (source_limit or math.inf)
    outgrows &= np.array([x.config.needs_draft for x in request.strategies], bool)
    if outgrows.any():
        warnings.warn(
            f"The prompts {np.flatnonzero(outgrows)[:10].tolist()} may outgrow the "
            f"draft model's context, {context or source_limit} tokens, "
            "so they go without it.",
            stacklevel=5,
        )
    return outgrows

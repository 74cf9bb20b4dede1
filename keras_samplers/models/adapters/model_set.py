"""The adapters of a model and of its draft, which are renewed when a layer changes."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence

import keras

from keras_samplers import backend
from keras_samplers.decoding import footprint
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.guards import Guard, layer_values
from keras_samplers.decoding.language_model import LanguageModel
from keras_samplers.decoding.programs import Programs
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.adapters import choice
from keras_samplers.models.adapters.base import Adapter, shortest_context
from keras_samplers.models.adapters.fast_path import FastAdapter
from keras_samplers.models.transformer.layers import Deployment
from keras_samplers.text.encoder_decoder_spec import joint_spec


class GuardedAdapter:
    """A model's adapter, with a guard that notices later changes to the model's layers.

    Quantization and LoRA are such changes. New values of the weights are not.
    """

    def __init__(
        self, model: keras.Model, deployment: Deployment = Deployment.LIVE
    ) -> None:
        self.model = model
        if not model.built:
            choice.adapter_for(model, deployment)  # Its trial calls build the model.
        self._read_layers = functools.partial(layer_values, [model])
        self._guard = Guard(self._read_layers())
        self._source_tokenizer = _source_tokenizer(model)
        # The model may keep a record of those calls.
        with self._guard.running(self._read_layers):
            self.adapter = choice.adapter_for(model, deployment)

    def is_valid_for(self, model: keras.Model) -> bool:
        """Whether the adapter was made for `model`, and for its present layers."""
        return (
            model is self.model
            and _source_tokenizer(model) is self._source_tokenizer
            and self._guard.holds(self._read_layers())
        )

    def running(self) -> contextlib.AbstractContextManager[None]:
        """Returns a scope in which the model's changes to itself do not count."""
        # Reading all the layers can take longer than a step. The fast path has stock
        # layers, and if one changes all the same, eager code only gets a new adapter.
        if self.adapter.is_fast and not backend.is_tracing():
            return contextlib.nullcontext()
        return self._guard.running(self._read_layers)


def _source_tokenizer(model: keras.Model) -> object:
    """That of an `EncoderDecoder`. Its adapter holds it, and it need not be a layer."""
    return getattr(choice.primary_model(model), "source_tokenizer", None)


class ModelSet:
    """The models that one search runs: the target model, and then any draft model.

    Attributes:
        adapters: The adapter of each model.
        target: The first Keras model.
        context: The longest sequence that all of them can take.
        encoder_decoder: The sources that all of them take, if they are such models.
        programs: The programs that have been compiled for them.
    """

    def __init__(self, guarded_adapters: Sequence[GuardedAdapter]) -> None:
        self._guarded = guarded_adapters
        self.adapters: list[Adapter] = [guarded.adapter for guarded in guarded_adapters]
        self.target = guarded_adapters[0].model
        self.context = shortest_context(self.adapters)
        specs = [adapter.encoder_decoder for adapter in self.adapters]
        self.encoder_decoder = joint_spec(specs, "A model and its draft")
        self.programs = Programs()

    def bind(
        self, batch: Batch, length: int, config: SearchConfig
    ) -> list[LanguageModel]:
        """Calls `Adapter.bind` for each model."""
        return [adapter.bind(batch, length, config) for adapter in self.adapters]

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """A scope for running the models' Python code.

        An attribute that this code changes, such as a counter of its calls, does not
        count as a change of the model.
        """
        with contextlib.ExitStack() as stack:
            for guarded in self._guarded:
                stack.enter_context(guarded.running())
            yield

    def check(self, config: SearchConfig) -> None:
        """Raises a `ValueError` unless the models can serve this search."""
        for guarded in self._guarded:
            if config.speculates and guarded.adapter.recurrent:
                raise ValueError(
                    "Speculation takes back tokens, which a recurrent cache cannot "
                    f"forget. Received: model={type(guarded.model).__name__}"
                )
        vocab_sizes = [adapter.vocab_size for adapter in self.adapters]
        if len(set(vocab_sizes)) > 1:
            raise ValueError(
                "The draft model must have the target's vocabulary. "
                f"Received: vocabulary sizes={vocab_sizes[0]} and {vocab_sizes[1]}"
            )
        are_seq2seq = [adapter.seq2seq for adapter in self.adapters]
        if len(set(are_seq2seq)) > 1:
            raise ValueError(
                "A model and its draft must be both causal or both seq2seq. "
                f"Received: seq2seq={are_seq2seq}"
            )

    def why_no_prefix(self, config: SearchConfig) -> str | None:
        """Why this search cannot skip a cached prefix, or `None` if it can."""
        adapter = self.adapters[0]
        if adapter.seq2seq:
            return "a decoder's keys and values depend on its whole source"
        if not isinstance(adapter, FastAdapter):
            return f"{type(self.target).__name__} is not on the fast path"
        if config.needs_hidden:
            return f"{config.name} needs the hidden states of the whole prompt"
        return None

    def check_memory(
        self,
        config: SearchConfig,
        num_prompts: int,
        buffer_length: int,
        cache_length: int,
        prefill_length: int,
    ) -> None:
        """Raises if a batch would need more memory than there is.

        Args:
            config: The search.
            num_prompts: The prompts in the batch.
            buffer_length: The length of the search's token buffer.
            cache_length: How much of the buffer the models see and cache.
            prefill_length: How much of it they read in their prefill.
        """
        rows_per_prompt = config.rows_per_prompt
        prefill_bytes = max(
            adapter.prefill_bytes(prefill_length) for adapter in self.adapters
        )
        row_bytes = (
            buffer_length * config.position_bytes
            + config.step_bytes(self.adapters[0].vocab_size)
            + sum(adapter.row_bytes(cache_length, config) for adapter in self.adapters)
            + prefill_bytes // rows_per_prompt
        )
        footprint.check(num_prompts, rows_per_prompt, cache_length, row_bytes)


class ModelCache:
    """Keeps a `Generator`'s model sets, and with them its programs, between calls."""

    def __init__(self) -> None:
        self._target: GuardedAdapter | None = None
        self._draft: GuardedAdapter | None = None  # The last one, which may come back.
        self._alone: ModelSet | None = None
        self._with_draft: ModelSet | None = None
        self._lock = threading.Lock()

    def alone(self, model: keras.Model) -> ModelSet:
        """Returns the set of `model` alone. It is new if the model has changed."""
        with self._lock:
            target = _reuse_or_renew(self._target, model)
            if target is not self._target or self._alone is None:
                self._target = target
                self._alone = ModelSet([target])
                self._with_draft = None
            return self._alone

    def with_draft(self, draft_model: keras.Model) -> ModelSet:
        """Returns the set of the model that `alone` last got, and `draft_model`."""
        with self._lock:
            assert self._target is not None
            draft = _reuse_or_renew(self._draft, draft_model)
            if draft is not self._draft or self._with_draft is None:
                self._draft = draft
                self._with_draft = ModelSet([self._target, draft])
            return self._with_draft


def _reuse_or_renew(
    cached: GuardedAdapter | None, model: keras.Model
) -> GuardedAdapter:
    if cached is not None and cached.is_valid_for(model):
        return cached
    return GuardedAdapter(model)

"""`BaseGenerator`: the methods of `Generator` that compile, save and load it."""

import contextlib
import dataclasses
import functools
from typing import Any, Self

import keras
from keras.saving import deserialize_keras_object, serialize_keras_object

from keras_samplers import backend
from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.datatypes.aliases import Tree
from keras_samplers.generation.checkpoint_sampler import DEFAULT_SAMPLER, sampler_of
from keras_samplers.generation.training import Trainable
from keras_samplers.generation.training_loss import token_cross_entropy
from keras_samplers.models import model_io
from keras_samplers.models.adapters import choice
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.adapters.ensemble import check_same_tokens
from keras_samplers.models.adapters.keras_model import KerasModelAdapter
from keras_samplers.models.adapters.model_set import ModelCache
from keras_samplers.models.encoder_decoder.first_trial import build_on_first_source
from keras_samplers.models.encoder_decoder.model import EncoderDecoder
from keras_samplers.models.keras_hub import saving
from keras_samplers.models.keras_hub.classes import is_hub
from keras_samplers.models.pipeline import Pipeline
from keras_samplers.samplers import registry
from keras_samplers.samplers.sampler import Sampler
from keras_samplers.text.vocabulary_cache import VocabularyCache


@dataclasses.dataclass
class _DecodingSetup:
    """What `compile` chose for generating, and the caches that outlast a call.

    Keras does not track the fields of a plain object. So the sampler's seed and the
    draft model's weights are neither trained nor saved as the generator's own.

    Attributes:
        sampler: The sampler for calls that name none.
        jit_compile: The flag as the user gave it. Keras resolves `"auto"` in its copy.
        draft: The draft model for speculative decoding, if any.
        models: Keeps the models' adapters, and the programs compiled for them.
        vocabularies: Keeps the bytes of the tokenizer's tokens.
    """

    sampler: Sampler
    jit_compile: bool | str = "auto"
    draft: keras.Model | None = None
    models: ModelCache = dataclasses.field(default_factory=ModelCache)
    vocabularies: VocabularyCache = dataclasses.field(default_factory=VocabularyCache)


class BaseGenerator(Trainable):
    """A wrapped model, with the sampler, mode and draft model that `compile` chose."""

    _decoding: _DecodingSetup

    def __init__(
        self, model: keras.Model, tokenizer: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(model, tokenizer, **kwargs)
        self._decoding = _DecodingSetup(sampler_of(DEFAULT_SAMPLER, self._checkpoint()))

    @property
    def sampler(self) -> Sampler:
        """The sampler that `compile` chose."""
        return self._decoding.sampler

    @sampler.setter
    def sampler(self, value: object) -> None:
        sampler = sampler_of(value, self._checkpoint())
        self._decoding = dataclasses.replace(self._decoding, sampler=sampler)

    def compile(
        self,
        optimizer: Any = "auto",
        loss: Any = "auto",
        *,
        sampler: Any = DEFAULT_SAMPLER,
        jit_compile: bool | str = "auto",
        run_eagerly: bool = False,
        draft_model: Any = None,
        **kwargs: Any,
    ) -> None:
        """Sets how to train, and how to generate.

        Args:
            optimizer: As in Keras. `"auto"` is Adam, at a learning rate of 2e-5 for a
                KerasHub model or a checkpoint.
            loss: As in Keras. `"auto"` is cross-entropy on the next token.
            sampler: Anything that `get` takes. `"model"` is the sampler that a Hugging
                Face checkpoint's config describes, with its length limit and stop
                strings. For Whisper, that is the default.
            jit_compile: Whether to compile with XLA. `"auto"` leaves it to the sampler.
            run_eagerly: Whether to run in Python, for debugging.
            draft_model: For `SpeculativeSampler`, a smaller model or `Generator` with
                the same vocabulary. It is neither trained nor saved with this one.
            **kwargs: Passed on to `keras.Model.compile`. Metrics count the tokens that
                the loss counts, with the same weights.
        """
        jit_compile, run_eagerly = checks.mode_flags(jit_compile, run_eagerly)
        sampler = sampler_of(sampler, self._checkpoint())
        draft = None
        if draft_model is not None:
            draft = self._checked_draft(draft_model, sampler)
        decoding = dataclasses.replace(
            self._decoding, sampler=sampler, jit_compile=jit_compile, draft=draft
        )
        if isinstance(optimizer, str) and optimizer == "auto":
            pretrained = is_hub(choice.primary_model(self.model), "CausalLM")
            pretrained = pretrained or self._checkpoint() is not None
            optimizer = keras.optimizers.Adam(2e-5 if pretrained else 1e-3)
        if isinstance(loss, str) and loss == "auto":
            loss = _cross_entropy(self.model)
        super().compile(
            optimizer, loss, jit_compile=jit_compile, run_eagerly=run_eagerly, **kwargs
        )
        self._decoding = decoding  # Last, so that an error above changes nothing.

    def _checked_draft(self, model: keras.Model, sampler: Sampler) -> keras.Model:
        """Checks that `model` can draft for this one, and returns it unwrapped."""
        if not sampler._strategy.config.needs_draft:
            expected = "a `SpeculativeSampler`, to use a `draft_model`"
            raise ValueError(complaint("sampler", expected, sampler))
        draft = model if isinstance(model, Trainable) else Trainable(model)
        tokenizers = [self._text_tokenizer(), draft._text_tokenizer()]
        check_same_tokens(tokenizers, "A model and its draft")
        self._decoding.models.alone(self.model)  # `with_draft` pairs with this model.
        self._decoding.models.with_draft(draft.model).check(sampler._strategy.config)
        return draft.model

    def _compile_for_training(self) -> None:
        if not self.compiled:
            decoding = self._decoding
            self.compile(**self._mode_flags())
            self._decoding = decoding  # `compile` has reset the sampler.

    def _adapter(self) -> Adapter:
        return self._decoding.models.alone(self.model).adapters[0]

    def _pipeline(self) -> Pipeline:
        """A snapshot of all that a call needs, with the model as it is now."""
        decoding = self._decoding
        with_draft = functools.partial(decoding.models.with_draft, decoding.draft)
        return Pipeline(
            decoding.models.alone(self.model),
            None if decoding.draft is None else with_draft,
            self._text_tokenizer(),
            self.chat_template,
            self._checkpoint(),
            decoding.sampler,
            backend.Mode.from_flags(**self._mode_flags()),
            backend.Replicas(self),
            decoding.vocabularies,
        )

    def _pipeline_for(self, inputs: object) -> Pipeline:
        """As `_pipeline`, for a call whose `inputs` may have to build the model."""
        build_on_first_source(self.model, inputs)
        pipeline = self._pipeline()
        self.built = self.built or self.model.built  # Else `save` would warn.
        return pipeline

    def get_config(self) -> dict[str, Any]:
        if not (self.tokenizer is None or hasattr(self.tokenizer, "get_config")):
            expected = (
                "a Keras object, with `get_config`, for a `Generator` to be saved"
            )
            raise TypeError(complaint("tokenizer", expected, self.tokenizer))
        return {
            "name": self.name,
            "trainable": self.trainable,
            "model": saving.serialize_model(self.model),
            "tokenizer": serialize_keras_object(self.tokenizer),
            # The compile config has this too, but `load_model(compile=False)` skips it.
            "decoding": self._decoding_config(),
            "chat_template": self.chat_template,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        decoding = dict(config.pop("decoding"))
        template = config.pop("chat_template", None)
        config["model"] = saving.deserialize_model(config["model"])
        config["tokenizer"] = deserialize_keras_object(config["tokenizer"])
        generator = cls(**config)
        generator._chat_template = template
        # Calling `compile` would make an optimizer unlike the one in a trained file.
        sampler = _pop_sampler(decoding)
        generator._decoding = _DecodingSetup(sampler, decoding["jit_compile"])
        generator.run_eagerly = decoding["run_eagerly"]
        return generator

    def _decoding_config(self) -> dict[str, Any]:
        """The sampler and the mode, in the form that a file stores."""
        return {
            "sampler": registry.serialize(self.sampler),
            "call_defaults": dict(self.sampler._call_defaults),
            **self._mode_flags(),
        }

    def _mode_flags(self) -> dict[str, Any]:
        return {
            "jit_compile": self._decoding.jit_compile,
            "run_eagerly": self.run_eagerly,
        }

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        built = self.optimizer is not None and self.optimizer.built
        return super().get_compile_config() | self._decoding_config() | {"built": built}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        config = dict(config)
        optimizer_was_built = config.pop("built")
        sampler = _pop_sampler(config)
        self.compile(sampler=sampler, **deserialize_keras_object(config))
        # Building an unused optimizer would triple the memory of the weights.
        if optimizer_was_built:
            self.optimizer.build(self.trainable_variables)


def _pop_sampler(config: dict[str, Any]) -> Sampler:
    """Restores the sampler of a stored config, and removes its keys from `config`."""
    sampler = sampler_of(config.pop("sampler"), None)
    sampler._call_defaults = dict(config.pop("call_defaults", {}))
    return sampler


def _cross_entropy(model: keras.Model) -> Tree:
    """The default loss. Of several outputs, only the prediction gets one."""
    from_logits = not model_io.ends_in_softmax(model)
    if from_logits and isinstance(model, EncoderDecoder):
        return token_cross_entropy  # It may not run before it has seen a source.
    # TensorFlow's loss notices a softmax inside `call` by itself. On other backends the
    # adapter finds out, by calling the model on ids.
    if from_logits and backend.NAME != "tensorflow" and not is_hub(model, "Task"):
        # That call may fail: only `generate` needs the model to take ids alone.
        with contextlib.suppress(ValueError):
            from_logits = KerasModelAdapter(model).from_logits
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=from_logits)
    outputs = getattr(model, "output", None) if model.built else None
    if len(keras.tree.flatten(outputs)) < 2:
        return loss
    prediction = model_io.main_output(model, outputs)
    return keras.tree.map_structure(
        lambda output: loss if output is prediction else None, outputs
    )

"""`compile`, and how what it chooses is saved."""

import contextlib
import dataclasses
import functools
from typing import Any, Self

import keras
from keras.saving import deserialize_keras_object, serialize_keras_object

from keras_samplers import _checks, backend
from keras_samplers._checks import complaint
from keras_samplers.models import hub
from keras_samplers.models.adapters import choice, keras_model
from keras_samplers.models.adapters.ensemble import check_same_tokens
from keras_samplers.models.adapters.model_set import ModelCache
from keras_samplers.models.checkpoints.own_sampler import sampler_of
from keras_samplers.models.request import Setup
from keras_samplers.models.text.token_bytes import VocabularyCache
from keras_samplers.models.training import Trainable
from keras_samplers.samplers import registry
from keras_samplers.samplers.sampler import Sampler


@dataclasses.dataclass
class _Decoding:
    """What generating keeps between calls, in a box that Keras does not look into."""

    sampler: Sampler
    jit_compile: bool | str = "auto"
    draft: keras.Model | None = None
    models: ModelCache = dataclasses.field(default_factory=ModelCache)
    vocabularies: VocabularyCache = dataclasses.field(default_factory=VocabularyCache)


class BaseGenerator(Trainable):
    """A wrapped model with a sampler, a mode and maybe a draft model."""

    _decoding: _Decoding

    def __init__(
        self, model: keras.Model, tokenizer: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(model, tokenizer, **kwargs)
        self._decoding = _Decoding(sampler_of("top_k", None))

    @property
    def sampler(self) -> Sampler:
        """The sampler that `compile` chose."""
        return self._decoding.sampler

    @sampler.setter
    def sampler(self, value: Any) -> None:
        sampler = sampler_of(value, self._checkpoint())
        self._decoding = dataclasses.replace(self._decoding, sampler=sampler)

    def compile(
        self,
        optimizer: Any = "auto",
        loss: Any = "auto",
        *,
        sampler: Any = "top_k",
        jit_compile: bool | str = "auto",
        run_eagerly: bool = False,
        draft_model: Any = None,
        **kwargs: Any,
    ) -> None:
        """Sets how to train, and how to generate.

        Args:
            optimizer: As in Keras. `"auto"` is Adam, at a learning rate of 2e-5 for a
                KerasHub model.
            loss: As in Keras. `"auto"` is cross-entropy on the next token.
            sampler: Anything that `get` takes, or `"model"` for that of a Hugging Face
                checkpoint's config, with its length limit and stop strings.
            jit_compile: Whether to compile with XLA. `"auto"` leaves it to the sampler.
            run_eagerly: Whether to run in Python, for debugging.
            draft_model: For `SpeculativeSampler`, a smaller model or `Generator` with
                the same vocabulary. It is neither trained nor saved with this one.
            **kwargs: For `keras.Model.compile`.
        """
        jit_compile, run_eagerly = _checks.mode_flags(jit_compile, run_eagerly)
        sampler = sampler_of(sampler, self._checkpoint())
        draft = None if draft_model is None else self._draft(draft_model, sampler)
        decoding = dataclasses.replace(
            self._decoding, sampler=sampler, jit_compile=jit_compile, draft=draft
        )
        if isinstance(optimizer, str) and optimizer == "auto":
            pretrained = hub.is_hub(choice.lead(self.model), "CausalLM")
            optimizer = keras.optimizers.Adam(2e-5 if pretrained else 1e-3)
        if isinstance(loss, str) and loss == "auto":
            loss = _cross_entropy(self.model)
        super().compile(
            optimizer, loss, jit_compile=jit_compile, run_eagerly=run_eagerly, **kwargs
        )
        self._decoding = decoding

    def _draft(self, model: Any, sampler: Sampler) -> keras.Model:
        if not sampler._strategy.config.needs_draft:
            expected = "a `SpeculativeSampler`, to use a `draft_model`"
            raise ValueError(complaint("sampler", expected, sampler))
        draft = model if isinstance(model, Trainable) else Trainable(model)
        check_same_tokens([self._text(), draft._text()], "A model and its draft")
        self._decoding.models.alone(self.model)
        self._decoding.models.with_draft(draft.model).check(sampler._strategy.config)
        return draft.model

    def _compile_for_training(self) -> None:
        if not self.compiled:
            decoding = self._decoding
            self.compile(**self._mode_flags())
            self._decoding = decoding

    def _setup(self) -> Setup:
        decoding = self._decoding
        with_draft = functools.partial(decoding.models.with_draft, decoding.draft)
        return Setup(
            decoding.models.alone(self.model),
            None if decoding.draft is None else with_draft,
            self._text(),
            self.chat_template,
            self._checkpoint(),
            decoding.sampler,
            backend.Mode.from_flags(**self._mode_flags()),
            backend.Replicas(self),
            decoding.vocabularies,
        )

    def get_config(self) -> dict[str, Any]:
        if not (self.tokenizer is None or hasattr(self.tokenizer, "get_config")):
            expected = (
                "a Keras object, with `get_config`, for a `Generator` to be saved"
            )
            raise TypeError(complaint("tokenizer", expected, self.tokenizer))
        return {
            "name": self.name,
            "trainable": self.trainable,
            "model": hub.serialize_model(self.model),
            "tokenizer": serialize_keras_object(self.tokenizer),
            # Also here, since `load_model(compile=False)` skips the compile config.
            "decoding": self._decoding_config(),
            "chat_template": self.chat_template,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        decoding = dict(config.pop("decoding"))
        template = config.pop("chat_template", None)
        config["model"] = hub.deserialize_model(config["model"])
        config["tokenizer"] = deserialize_keras_object(config["tokenizer"])
        generator = cls(**config)
        generator._chat_template = template
        # Not `compile`, whose optimizer would not match the one in a trained file.
        generator._decoding = _Decoding(
            _stored_sampler(decoding), decoding["jit_compile"]
        )
        generator.run_eagerly = decoding["run_eagerly"]
        return generator

    def _decoding_config(self) -> dict[str, Any]:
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
        built, sampler = config.pop("built"), _stored_sampler(config)
        self.compile(sampler=sampler, **deserialize_keras_object(config))
        if built:  # Otherwise its slots would triple the memory of the weights.
            self.optimizer.build(self.trainable_variables)


def _stored_sampler(config: dict[str, Any]) -> Sampler:
    """Takes its keys out of `config`."""
    sampler = sampler_of(config.pop("sampler"), None)
    sampler._call_defaults = dict(config.pop("call_defaults", {}))
    return sampler


def _cross_entropy(model: keras.Model) -> Any:
    """The loss on a model's logits or probabilities, and none on its other outputs."""
    from_logits = not keras_model.ends_in_softmax(model)
    # TensorFlow's loss sees a softmax inside `call` by itself.
    if from_logits and backend.NAME != "tensorflow" and not hub.is_hub(model, "Task"):
        with contextlib.suppress(
            Exception
        ):  # Only `generate` needs it to take ids alone.
            from_logits = keras_model.KerasModelAdapter(model).from_logits
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=from_logits)
    outputs = getattr(model, "output", None) if model.built else None
    if len(keras.tree.flatten(outputs)) < 2:
        return loss
    own = keras_model.prediction(model, outputs)
    return keras.tree.map_structure(lambda x: loss if x is own else None, outputs)

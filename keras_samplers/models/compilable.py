"""What `compile` chooses for generation, and how that is saved."""

import dataclasses
from typing import Any, Self

import keras
from keras.saving import deserialize_keras_object, serialize_keras_object

from keras_samplers import _checks
from keras_samplers._checks import complaint
from keras_samplers.models import hub, language_model
from keras_samplers.models.ensemble import check_same_tokens
from keras_samplers.models.pipeline import Pipeline
from keras_samplers.models.wrapper import Wrapper
from keras_samplers.samplers import registry
from keras_samplers.samplers.sampler import Sampler


@dataclasses.dataclass
class _Decoding:
    """What `compile` sets for generation, in a box that Keras does not look into."""

    sampler: Sampler
    jit_compile: bool | str
    draft: keras.Model | None = None
    pipeline: Pipeline | None = None


class Compilable(Wrapper):
    """A wrapped model with a sampler, a mode and maybe a draft model."""

    _decoding: _Decoding

    def __init__(
        self, model: keras.Model, tokenizer: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(model, tokenizer, **kwargs)
        self._decoding = _Decoding(_sampler("top_k"), "auto")

    @property
    def sampler(self) -> Sampler:
        """The sampler that `compile` chose."""
        return self._decoding.sampler

    @sampler.setter
    def sampler(self, value: Any) -> None:
        self._decoding = dataclasses.replace(
            self._decoding, sampler=_sampler(value), pipeline=None
        )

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
            loss: As in Keras. `"auto"` is cross-entropy on logits.
            sampler: Anything that `get` takes.
            jit_compile: Whether to compile with XLA. `"auto"` leaves it to the sampler.
            run_eagerly: Whether to run in Python, for debugging.
            draft_model: For `SpeculativeSampler`, a smaller model or `Generator` with
                the same vocabulary. It is neither trained nor saved with this one.
            **kwargs: For `keras.Model.compile`.
        """
        jit_compile, run_eagerly = _checks.mode_flags(jit_compile, run_eagerly)
        decoding = _Decoding(_sampler(sampler), jit_compile)
        if draft_model is not None:
            decoding.draft = self._draft(draft_model, decoding.sampler)
            decoding.pipeline = Pipeline(self.model, decoding.sampler, decoding.draft)
        if isinstance(optimizer, str) and optimizer == "auto":
            pretrained = hub.is_hub(language_model.lead(self.model), "CausalLM")
            optimizer = keras.optimizers.Adam(2e-5 if pretrained else 1e-3)
        if isinstance(loss, str) and loss == "auto":
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        super().compile(
            optimizer, loss, jit_compile=jit_compile, run_eagerly=run_eagerly, **kwargs
        )
        self._decoding = decoding

    def _draft(self, model: Any, sampler: Sampler) -> keras.Model:
        if not sampler._calls.method.needs_draft:
            expected = "a `SpeculativeSampler`, to use a `draft_model`"
            raise ValueError(complaint("sampler", expected, sampler))
        draft = model if isinstance(model, Wrapper) else Wrapper(model)
        check_same_tokens([self._codec(), draft._codec()], "A model and its draft")
        return draft.model

    def _compile_for_training(self) -> None:
        if not self.compiled:
            decoding = self._decoding
            self.compile(**self._mode_flags())
            self._decoding = decoding

    def _pipeline(self) -> Pipeline:
        decoding = self._decoding
        if decoding.pipeline is None:
            decoding.pipeline = Pipeline(self.model, decoding.sampler, decoding.draft)
        return decoding.pipeline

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
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        decoding = config.pop("decoding")
        for key in ("model", "tokenizer"):
            config[key] = deserialize_keras_object(config[key])
        generator = cls(**config)
        # Not `compile`, whose optimizer would not match the one in a trained file.
        sampler = _sampler(decoding["sampler"])
        generator._decoding = _Decoding(sampler, decoding["jit_compile"])
        generator.run_eagerly = decoding["run_eagerly"]
        return generator

    def _decoding_config(self) -> dict[str, Any]:
        return {"sampler": registry.serialize(self.sampler), **self._mode_flags()}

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
        built, sampler = config.pop("built"), config.pop("sampler")
        self.compile(sampler=sampler, **deserialize_keras_object(config))
        if built:  # Otherwise its slots would triple the memory of the weights.
            self.optimizer.build(self.trainable_variables)


def _sampler(identifier: Any) -> Sampler:
    if (sampler := registry.get(identifier)) is None:
        raise TypeError(complaint("sampler", "a sampler, or its name or config", None))
    return sampler

"""Training and inference through a wrapped language model."""

import functools
from typing import Any

import keras
from keras import ops, tree

from keras_samplers import backend
from keras_samplers._checks import complaint
from keras_samplers._typing import Tensor, Tree
from keras_samplers.models import hub
from keras_samplers.models.adapters import choice, keras_model
from keras_samplers.models.checkpoints.checkpoint import Checkpoint, checkpoint_of
from keras_samplers.models.text import chat, samples
from keras_samplers.models.text.checkpoint_tokenizer import CheckpointTokenizer
from keras_samplers.models.text.inputs import has_text, need_tokenizer
from keras_samplers.models.text.tokenizers import Tokenizer


class Trainable(keras.Model):
    """A model that has the weights and logits of `model`, and also takes text."""

    def __init__(
        self, model: keras.Model, tokenizer: Any = None, **kwargs: Any
    ) -> None:
        choice.check_model(model)
        choice.tokenizer_for(model, tokenizer)
        kwargs.setdefault("dtype", model.dtype_policy)
        super().__init__(autocast=False, **kwargs)
        self.model = model
        self.tokenizer = tokenizer
        self.built = model.built
        checkpoint = self._checkpoint()
        self._chat_template = None if checkpoint is None else checkpoint.chat_template

    @property
    def chat_template(self) -> str | None:
        """The Jinja template that renders a conversation; at first the checkpoint's."""
        return self._chat_template

    @chat_template.setter
    def chat_template(self, value: str | None) -> None:
        if not isinstance(value, str | None):
            raise TypeError(complaint("chat_template", "Jinja's source or None", value))
        if value is not None:
            chat.compiled(value)
        self._chat_template = value

    def build(self, input_shape: Tree) -> None:
        """The wrapped model builds itself when it is first called."""
        keras_model.build_for_any_length(self.model)

    def call(self, inputs: Tree, training: bool | None = None) -> Tensor:
        return self.model(inputs, training=training)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As `keras.Model.fit`. From text it makes next-token targets itself."""
        self._compile_for_training()
        if (data := kwargs.get("validation_data")) is not None:
            if isinstance(data, tuple):
                kwargs["validation_data"] = self._samples(*data)
            elif backend.is_dataset(data):
                kwargs["validation_data"] = self._samples(data)[0]
            elif has_text(data):
                kwargs["validation_data"] = self._samples(data)
        x, y, weights = self._samples(x, y, kwargs.get("sample_weight"))
        return super().fit(x, y, *args, **kwargs | _weighted(weights))

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._compile_for_training()
        x, y, weights = self._samples(x, y, kwargs.get("sample_weight"))
        return super().evaluate(x, y, *args, **kwargs | _weighted(weights))

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        return super().predict(self._samples(x, targets=False)[0], *args, **kwargs)

    def _compile_for_training(self) -> None:
        """Compiles with defaults, unless the user has compiled."""
        raise NotImplementedError

    def _text(self) -> Tokenizer | None:
        return choice.tokenizer_for(self.model, self.tokenizer)

    def _checkpoint(self) -> Checkpoint | None:
        return checkpoint_of(choice.lead(self.model))

    def _samples(
        self, x: Any, y: Any = None, weights: Any = None, targets: bool = True
    ) -> tuple[Any, ...]:
        """Text as inputs, targets and weights. Other data passes through."""
        dataset = backend.is_dataset(x)
        if not has_text(element := x.element_spec if dataset else x):
            return x, y, weights
        tokenizer, lead = need_tokenizer(self._text(), x), choice.lead(self.model)
        multimodal = isinstance(element, dict) and "encoder_text" not in element
        own = isinstance(tokenizer, CheckpointTokenizer) and not multimodal
        if self.tokenizer is None and not own:
            if dataset:
                return backend.map_dataset(x, lead.preprocess_samples), y, weights
            found = lead.preprocess_samples(x, y, weights)
            return tree.map_structure(ops.convert_to_numpy, found)
        make = functools.partial(
            samples.from_text,
            tokenizer=tokenizer,
            adapter=choice.adapter_for(self.model),
            chat_template=self.chat_template,
            as_dict=hub.is_hub(lead, "CausalLM"),
            targets=targets,
        )
        return (
            (backend.map_dataset_in_python(x, make), y, weights) if dataset else make(x)
        )


def _weighted(weights: Any) -> dict[str, Any]:
    return {} if weights is None else {"sample_weight": weights}

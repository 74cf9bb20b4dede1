"""Training and inference through a wrapped language model."""

from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.models.adapters import choice, keras_model
from keras_samplers.models.text.inputs import has_text, need_tokenizer
from keras_samplers.models.text.tokenizers import Tokenizer, to_python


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
        return super().predict(self._samples(x)[0], *args, **kwargs)

    def _compile_for_training(self) -> None:
        """Compiles with defaults, unless the user has compiled."""
        raise NotImplementedError

    def _text(self) -> Tokenizer | None:
        return choice.tokenizer_for(self.model, self.tokenizer)

    def _samples(self, x: Any, y: Any = None, weights: Any = None) -> tuple[Any, ...]:
        """Text as inputs, targets and weights. Other data passes through."""
        if not has_text(x.element_spec if backend.is_dataset(x) else x):
            return x, y, weights
        tokenizer = need_tokenizer(self._text(), x)
        if self.tokenizer is None:
            preprocess = choice.lead(self.model).preprocess_samples
            if backend.is_dataset(x):
                return backend.map_dataset(x, preprocess), y, weights
            samples = preprocess(x, y, weights)
            return tree.map_structure(ops.convert_to_numpy, samples)
        if backend.is_dataset(x):
            raise TypeError(
                "A dataset must hold token ids unless the model has a KerasHub "
                "preprocessor; a list of texts works too. Received: x=a dataset of text"
            )
        texts = tokenizer.encode(to_python(x))
        context = choice.adapter_for(self.model).context
        return _shifted(texts.token_ids, texts.mask, context)


def _weighted(weights: Any) -> dict[str, Any]:
    return {} if weights is None else {"sample_weight": weights}


def _shifted(ids: np.ndarray, real: np.ndarray, context: int | None) -> tuple[Any, ...]:
    """Each token as the target of those before it, in windows that fit `context`."""
    size = context or ids.shape[1] - 1
    padding = [(0, 0), (0, -(ids.shape[1] - 1) % size)]
    x, y, weights = (
        np.pad(part, padding).reshape(-1, size)
        for part in (ids[:, :-1], ids[:, 1:], real[:, 1:])
    )
    used = weights.any(axis=1)
    return x[used], y[used], weights[used].astype("float32")

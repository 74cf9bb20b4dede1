"""`EncoderDecoder`: a user's model from a source and target ids to logits."""

from collections.abc import Mapping
from typing import Any, Self

import keras
from keras import ops, tree
from keras.saving import deserialize_keras_object, serialize_keras_object

from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint, is_integer
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.models import model_io
from keras_samplers.models.encoder_decoder.layout import Input, InputLayout, Role
from keras_samplers.models.keras_hub import private
from keras_samplers.models.plain_tokenizer import PlainTokenizer
from keras_samplers.text.prompt_batch import SOURCE_FLOATS, SOURCE_IDS, SOURCE_MASK

# The keys of the target in the dicts that `Generator.fit` makes from text.
TARGET_IDS = "decoder_token_ids"
TARGET_MASK = "decoder_padding_mask"
_SAMPLE_KEYS = (
    {SOURCE_IDS, SOURCE_MASK, TARGET_IDS, TARGET_MASK},
    {SOURCE_FLOATS, TARGET_IDS, TARGET_MASK},
)


def source_and_mask(model_inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """A batch's ids or floats, and the mask `[batch, length]` of what is no padding."""
    if SOURCE_FLOATS in model_inputs:
        return model_inputs[SOURCE_FLOATS], _unpadded(model_inputs[SOURCE_FLOATS])
    return model_inputs[SOURCE_IDS], model_inputs[SOURCE_MASK]


def _unpadded(source: Tensor) -> Tensor:
    return ops.ones(ops.shape(source)[:2], "bool")


@keras.saving.register_keras_serializable(package="keras_samplers")
class EncoderDecoder(keras.Model):
    """Tells a `Generator` how to decode with a model that reads a source.

    The source may be token ids, as in translation, or floats, such as an image or a
    spectrogram. This is itself a Keras model, which trains and saves.

    Args:
        model: A Keras model from a source and target ids, in a list or a dict, to
            logits or probabilities `[batch, target length, vocabulary]`. It may also
            take their padding masks, as inputs with "mask" in their names.
        start_token_id: The decoder's first input.
        end_token_id: The token that ends an answer. By default it is the one of the
            `Generator`'s tokenizer, if that has one.
        encoder: A model or layer that reads the source. `model` then gets its output in
            the place of the source.
        source_tokenizer: Turns a source text into ids. It can be of any kind that
            `Generator` takes. By default the `Generator`'s own is used.
        target_input: The name or the index of the input that takes the target ids. By
            default it is the last one.
        **kwargs: The keywords of `keras.Model`, such as `name`.

    Call arguments:
        inputs: What `model` takes. With an `encoder`, either `[source, target_ids]`, or
            the dict that `model` takes with the source in the place of its encoding.

    Example:

    >>> # A fake model, whose likeliest token is the last one plus the source's first.
    >>> source = keras.Input([None], dtype="int32")
    >>> target = keras.Input([None], dtype="int32")
    >>> logits = 9 * keras.ops.one_hot((target + source[:, :1]) % 8, 8)
    >>> model = keras.Model([source, target], logits)
    >>> net = ks.EncoderDecoder(model, start_token_id=1, end_token_id=7)
    >>> ks.Generator(net).generate([[2, 5], [3]], sampler="greedy")
    [[3, 5, 7], [4, 7]]
    """

    def __init__(
        self,
        model: keras.Model,
        *,
        start_token_id: int,
        end_token_id: int | None = None,
        encoder: keras.Layer | None = None,
        source_tokenizer: Any = None,
        target_input: str | int | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(model, keras.Model) or isinstance(model, EncoderDecoder):
            expected = "a Keras model from a source and target ids to logits"
            raise TypeError(complaint("model", expected, model))
        if not isinstance(encoder, keras.Layer | None):
            raise TypeError(complaint("encoder", "a Keras model or layer", encoder))
        if not (isinstance(target_input, str | None) or is_integer(target_input)):
            expected = "the name or the index of an input"
            raise TypeError(complaint("target_input", expected, target_input))
        if source_tokenizer is not None:  # Raises unless we can use it.
            PlainTokenizer(source_tokenizer, name="source_tokenizer")
        kwargs.setdefault("dtype", model.dtype_policy)
        super().__init__(autocast=False, **kwargs)
        self.start_token_id = checks.integer("start_token_id", start_token_id, 0)
        self.end_token_id = checks.optional_integer("end_token_id", end_token_id, 0)
        self.target_input = (
            int(target_input) if is_integer(target_input) else target_input
        )
        self.source_tokenizer = source_tokenizer
        self.encoder = encoder
        self.model = model  # Last, since Keras lists layers in this order.
        self.built = model.built and (encoder is None or encoder.built)
        if model.built:
            self._layout()  # Raises now if its inputs are not as they must be.

    def build(self, input_shape: Tree) -> None:
        """Does nothing: the wrapped models build themselves in their first call."""

    def call(self, inputs: Tree, training: bool | None = None) -> Tensor:
        if isinstance(inputs, dict) and inputs.keys() in _SAMPLE_KEYS:
            source, source_mask = source_and_mask(inputs)
            target = inputs[TARGET_IDS]
            packed = self._pack(
                source, source_mask, target, inputs[TARGET_MASK], training
            )
        elif isinstance(inputs, dict):
            packed = self._with_encoding(inputs, training)
        elif self.encoder is None and self._takes_list_like(inputs):
            packed = list(inputs)
        elif isinstance(inputs, list | tuple) and len(inputs) == 2:
            source, target = inputs
            packed = self._pack(source, None, target, None, training)
        else:
            expected = "`[source, target_ids]`, or what the wrapped model takes"
            shapes = tree.map_structure(lambda x: tuple(x.shape), inputs)
            raise ValueError(complaint("inputs", expected, shapes))
        outputs = self.model(packed, training=training)
        return tree.flatten(outputs)[self._output_index(outputs)]

    def _takes_list_like(self, inputs: Tree) -> bool:
        """Whether `inputs` is a list that can go to the wrapped model as it is."""
        layout = self._layout()
        is_list = isinstance(inputs, list | tuple) and layout.container is list
        return is_list and len(inputs) == len(layout.inputs)

    def _with_encoding(self, inputs: dict[str, Tensor], training: bool | None) -> Tree:
        """The wrapped model's dict, after the encoder has read the source in it."""
        if self.encoder is None:
            return inputs
        layout = self._layout(inputs)
        values = {
            role: inputs.get(x.name)
            for x, role in zip(layout.inputs, layout.roles, strict=True)
        }
        if values[Role.SOURCE] is None or values[Role.TARGET] is None:
            names = [x.name for x in layout.inputs]
            expected = f"`[source, target_ids]`, or a dict with the keys {names}"
            raise ValueError(complaint("inputs", expected, list(inputs)))
        source_mask = values.get(Role.SOURCE_MASK)
        encoding = self._encode(values[Role.SOURCE], source_mask, training)
        target = values[Role.TARGET]
        return layout.pack(encoding, source_mask, target, values.get(Role.TARGET_MASK))

    def _pack(
        self,
        source: Tensor,
        source_mask: Tensor | None,
        target: Tensor,
        target_mask: Tensor | None,
        training: bool | None,
    ) -> Tree:
        """The inputs of the wrapped model. Without a mask, the id 0 is padding."""
        layout = self._layout()
        if source_mask is None and self._takes_source_mask():
            is_ids = len(source.shape) == 2
            source_mask = ops.not_equal(source, 0) if is_ids else _unpadded(source)
        if target_mask is None and Role.TARGET_MASK in layout.roles:
            target_mask = ops.not_equal(target, 0)
        encoding = self._encode(source, source_mask, training)
        return layout.pack(encoding, source_mask, target, target_mask)

    def _encode(
        self, source: Tensor, source_mask: Tensor | None, training: bool | None
    ) -> Tree:
        """The output of `encoder`, or without one the source itself."""
        if self.encoder is None:
            return source
        inputs = InputLayout.of_encoder(self.encoder).pack(source, source_mask)
        return self.encoder(inputs, training=training)

    def _layout(self, example: Tree = None) -> InputLayout:
        """The layout of the wrapped model's inputs."""
        layout = InputLayout.of_model(self.model, self.target_input, example)
        if self.encoder is None:
            layout.require_one_source("`model` must take one source and the target ids")
        return layout

    def _source_layout(self) -> InputLayout:
        """The layout of the model that gets the source itself."""
        if self.encoder is None:
            return self._layout()
        return InputLayout.of_encoder(self.encoder)

    def _source_input(self) -> Input:
        return self._source_layout().input_for(Role.SOURCE)

    def _takes_source_mask(self) -> bool:
        """Whether a model takes a mask of the source that no encoder gives it."""
        if Role.SOURCE_MASK in self._source_layout().roles:
            return True
        encoder_outputs = getattr(self.encoder, "outputs", None) or ()
        return Role.SOURCE_MASK in self._layout().roles and len(encoder_outputs) < 2

    def _output_index(self, outputs: Tree) -> int:
        """Which of the wrapped model's flattened outputs is the prediction."""
        leaves = tree.flatten(outputs)
        if isinstance(outputs, dict) and "logits" in outputs:
            candidates = [outputs["logits"]]
        else:
            candidates = [x for x in leaves if len(getattr(x, "shape", ())) == 3]
        if len(candidates) > 1:
            sizes = model_io.table_sizes(self.model)
            candidates = [x for x in candidates if x.shape[-1] in sizes]
        if len(candidates) != 1:
            shapes = [tuple(getattr(leaf, "shape", ())) for leaf in leaves]
            raise ValueError(
                "`model` must return logits `[batch, target length, vocabulary]`: "
                f'alone, or in a dict under "logits". Received: output shapes={shapes}'
            )
        return [leaf is candidates[0] for leaf in leaves].index(True)

    def _refuse_shared_weights(self) -> None:
        """Keras could write such a model to a file, but could not load it again."""
        in_model = set(map(id, self.model.weights))
        in_encoder = [] if self.encoder is None else self.encoder.weights
        if shared := [weight.path for weight in in_encoder if id(weight) in in_model]:
            raise ValueError(
                "To be saved whole, `encoder` and `model` may share no layer. Use "
                "`save_weights`, or put all the layers in one model. "
                f"Received: shared weights={shared[:3]}"
            )

    def get_config(self) -> dict[str, Any]:
        tokenizer = self.source_tokenizer
        if not (tokenizer is None or hasattr(tokenizer, "get_config")):
            expected = "a Keras object, with `get_config`, for the model to be saved"
            raise TypeError(complaint("source_tokenizer", expected, tokenizer))
        self._refuse_shared_weights()
        target_input = self.target_input
        if self.model.built and (layout := self._layout()).container is dict:
            # A loaded model may list its keys in another order.
            target_input = layout.input_for(Role.TARGET).name
        return {
            "name": self.name,
            "trainable": self.trainable,
            "model": serialize_keras_object(self.model),
            "start_token_id": self.start_token_id,
            "end_token_id": self.end_token_id,
            "encoder": serialize_keras_object(self.encoder),
            "source_tokenizer": serialize_keras_object(tokenizer),
            "target_input": target_input,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        names = ("model", "encoder", "source_tokenizer")
        parts = {name: deserialize_keras_object(config[name]) for name in names}
        if parts["encoder"] is not None:
            _build_inner_layers(parts["encoder"])
        return cls(**config | parts)


def _build_inner_layers(encoder: keras.Layer) -> None:
    """Calls an encoder that was made from its config, if a layer in it is not built.

    Keras marks a custom layer as built without building the layers in it. Those would
    then silently get none of their saved weights.
    """
    layout = InputLayout.of_encoder(encoder)
    shape = layout.input_for(Role.SOURCE).shape
    if shape is None or all(layer.built for layer in private.all_layers(encoder)):
        return
    shapes = [(1, *shape), (1, *shape[:1])]  # Of the source and of its mask.
    make_tensor = keras.KerasTensor if None in shape else ops.ones
    encoder(layout.pack(*map(make_tensor, shapes)), training=False)

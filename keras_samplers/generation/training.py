"""`Trainable`: `fit`, `evaluate` and `predict` for a wrapped model, from text too."""

from typing import Any

import keras

from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.generation.training_arguments import TextConverter, by_name
from keras_samplers.generation.training_loss import TokenMeanModel
from keras_samplers.generation.training_samples import SampleMaker
from keras_samplers.models import lora, model_io
from keras_samplers.models.adapters import choice
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.adapters.ensemble import Ensemble
from keras_samplers.models.checkpoints.attached import checkpoint_of
from keras_samplers.models.encoder_decoder.first_trial import build_on_first_source
from keras_samplers.models.encoder_decoder.model import EncoderDecoder
from keras_samplers.models.keras_hub.overflow import refuse_hidden_overflow
from keras_samplers.text.chat.template import compile_template
from keras_samplers.text.generate_inputs import require_tokenizer
from keras_samplers.text.hugging_face.checkpoint import Checkpoint
from keras_samplers.text.tokenizer import Tokenizer


class Trainable(TokenMeanModel):
    """A Keras model with the weights and logits of `model`, which also takes text.

    It is the part of `Generator` that knows nothing of samplers, and takes the same
    arguments.
    """

    optimizer: Any

    def __init__(
        self, model: keras.Model, tokenizer: Any = None, **kwargs: Any
    ) -> None:
        choice.check_model(model)
        choice.tokenizer_for(model, tokenizer)  # Raises unless we can use it.
        kwargs.setdefault("dtype", model.dtype_policy)
        super().__init__(autocast=False, **kwargs)
        self.model = model
        self.tokenizer = tokenizer
        self.built = model.built
        checkpoint = self._checkpoint()
        self._chat_template = None if checkpoint is None else checkpoint.chat_template
        self._traced_weights = self._weights_fingerprint()

    @property
    def chat_template(self) -> str | None:
        """The Jinja template for conversations. By default it is the checkpoint's."""
        return self._chat_template

    @chat_template.setter
    def chat_template(self, value: str | None) -> None:
        if not isinstance(value, str | None):
            raise TypeError(complaint("chat_template", "Jinja's source or None", value))
        if value is not None:
            compile_template(value)  # Raises now if it is not valid.
        self._chat_template = value

    def build(self, input_shape: Tree) -> None:
        """Builds a `Sequential` for any length. Others build in their first call."""
        model_io.build_for_any_length(self.model)

    def call(self, inputs: Tree, training: bool | None = None) -> Tensor:
        return self.model(inputs, training=training)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        super().compile(*args, **kwargs)
        self._traced_weights = self._weights_fingerprint()

    def enable_lora(self, rank: int) -> None:
        """Adds trainable low-rank updates to the model, and freezes all its weights.

        They go on attention's query and value projections, or in a model without
        attention on each dense layer. `save` and pickling keep them and the freezing.

        Args:
            rank: The rank of each update. Typical values are 4 to 64.
        """
        rank = checks.integer("rank", rank, 1)
        if not self.model.weights:
            self._adapter()  # Its first call builds the model.
        for model in _members(self.model):
            lora.enable(model, rank)
        self._follow_weights()

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        *args: Any,
        assistant_only_loss: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Like `keras.Model.fit`. The loss is the mean over real target tokens.

        Args:
            x: What the wrapped model takes. Or texts, conversations, rows such as
                `{"messages": ...}`, or a `tf.data.Dataset` of texts: then the targets
                are the next tokens.
            y: With texts or conversations as `x`, their completions. Only those and
                the end token are trained on. For an `EncoderDecoder`, the target texts
                of the sources in `x`, which may also be ids or floats.
            *args: As in Keras.
            assistant_only_loss: Whether to train only on the replies in conversations,
                each with its end of turn.
            **kwargs: As in Keras. With text, `sample_weight` has a number for each
                example, and `validation_data` takes the same forms.

        Example:

        >>> table = keras.layers.Embedding(4, 4, weights=[np.zeros((4, 4))])  # A fake.
        >>> words = keras.layers.TextVectorization(vocabulary=["ping", "pong"])
        >>> generator = ks.Generator(keras.Sequential([table]), words)
        >>> history = generator.fit(["ping"], [" pong"], verbose=0)
        >>> round(history.history["loss"][0], 3)  # One target in four tokens: log(4).
        1.386
        """
        refuse_hidden_overflow(self.model)
        options = by_name(keras.Model.fit, x, y, *args, **kwargs)
        converter = self._converter(assistant_only_loss)
        self._compile_for_training()
        self._follow_weights()
        return super().fit(**converter.for_fit(options))

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        *args: Any,
        assistant_only_loss: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Like `keras.Model.evaluate`, with the data and the loss of `fit`."""
        refuse_hidden_overflow(self.model)
        options = by_name(keras.Model.evaluate, x, y, *args, **kwargs)
        if not options.get("_use_cached_eval_dataset"):  # Else `fit` is the caller.
            converter = self._converter(assistant_only_loss)
            self._compile_for_training()
            self._follow_weights()
            options = converter.for_evaluate(options)
        return super().evaluate(**options)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Like `keras.Model.predict`. It also takes text."""
        refuse_hidden_overflow(self.model)
        self._follow_weights()
        inputs = self._converter().for_predict(x)
        return super().predict(inputs, *args, **kwargs)

    def _compile_for_training(self) -> None:
        """Compiles with the default optimizer and loss, if not yet compiled."""
        raise NotImplementedError

    def _adapter(self) -> Adapter:
        """The adapter of the model as it is now."""
        raise NotImplementedError

    def _text_tokenizer(self) -> Tokenizer | None:
        """The user's tokenizer, or else the model's own, behind our interface."""
        return choice.tokenizer_for(self.model, self.tokenizer)

    def _checkpoint(self) -> Checkpoint | None:
        """The Hugging Face checkpoint that the model was loaded from, if any."""
        return checkpoint_of(choice.primary_model(self.model))

    @property
    def _unmerged_lora(self) -> lora.UnmergedWeights | None:
        """Keras saves and loads this too: last, because its name is private."""
        layers = lora.lora_layers(self.model)
        return lora.UnmergedWeights(layers) if layers else None

    def _weights_fingerprint(self) -> int | None:
        weights = tuple((id(weight), weight.trainable) for weight in self.model.weights)
        return hash(weights) if weights else None

    def _follow_weights(self) -> None:
        """Starts afresh if weights were added or frozen, as LoRA does.

        Keras's traces and the optimizer's slots would stay with the old weights.
        """
        previous = self._traced_weights
        self._traced_weights = self._weights_fingerprint()
        if previous in (None, self._traced_weights):
            return
        self.train_function = None
        self.test_function = None
        self.predict_function = None
        if self.compiled and self.optimizer is not None and self.optimizer.built:
            self.optimizer = self.optimizer.from_config(self.optimizer.get_config())

    def _converter(self, assistant_only_loss: bool = False) -> TextConverter:
        takes_sources = isinstance(choice.primary_model(self.model), EncoderDecoder)
        return TextConverter(self._sample_maker, assistant_only_loss, takes_sources)

    def _sample_maker(self, x: object) -> SampleMaker:
        build_on_first_source(self.model, x)
        tokenizer = require_tokenizer(self._text_tokenizer(), x, "x")
        model = choice.primary_model(self.model)
        return SampleMaker(model, self._adapter(), tokenizer, self.chat_template)


def _members(model: keras.Model) -> list[keras.Model]:
    if not isinstance(model, Ensemble):
        return [model]
    members = {id(x): x for member in model.members for x in _members(member)}
    return list(members.values())

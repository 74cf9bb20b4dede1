"""Random encoder-decoders in the styles of Keras's tutorials, and a loop by hand."""

import functools

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_samplers as ks
from tests.support import oracle

START, END = 2, 3
SOURCE_VOCAB, VOCAB = 20, 12
SOURCE_POSITIONS, TARGET_POSITIONS = 40, 24
WIDTH = 16
SOURCES = [[5, 6, 7, 8, 9], [19, 4], [7, 7, 1, 12, 3, 2, 18]]
_RNG = np.random.default_rng(0)
IMAGES = _RNG.normal([[[[-2]]], [[[0]]], [[[2]]]], size=(3, 8, 8, 1)).astype("float32")
CLIPS = [
    _RNG.normal(i - 1, size=(n, 4)).astype("float32") for i, n in enumerate([9, 14, 9])
]
BEAM_SETTINGS = {"length_penalty": 1.0, "early_stopping": False, "temperature": 1.0}


@keras.saving.register_keras_serializable(package="tests")
class PositionalEmbedding(keras.Layer):
    """Embeds ids and their positions, and masks the id 0."""

    def __init__(self, positions, vocab_size, **kwargs):
        super().__init__(**kwargs)
        self.tokens = layers.Embedding(vocab_size, WIDTH)
        self.positions = layers.Embedding(positions, WIDTH)

    def build(self, input_shape):
        self.tokens.build()
        self.positions.build()

    def call(self, ids):
        return self.tokens(ids) + self.positions(ops.arange(ops.shape(ids)[1]))

    def compute_output_shape(self, input_shape):
        return (*input_shape, WIDTH)

    def compute_mask(self, ids, mask=None):
        return ops.not_equal(ids, 0)


@keras.saving.register_keras_serializable(package="tests")
class AttentionBlock(keras.Layer):
    """Attends from a sequence to itself, or to a memory. It counts its calls."""

    def __init__(self, causal=False, **kwargs):
        super().__init__(**kwargs)
        self.supports_masking = True
        self.causal = causal
        self.attention = layers.MultiHeadAttention(2, WIDTH // 2)
        self.norm = layers.LayerNormalization()
        self.calls = 0

    def build(self, x_shape, memory_shape=None):
        self.attention.build(x_shape, memory_shape or x_shape)
        self.norm.build(x_shape)

    def call(self, x, memory=None):
        self.calls += 1
        memory = x if memory is None else memory
        return self.norm(x + self.attention(x, memory, use_causal_mask=self.causal))

    def compute_output_shape(self, x_shape, memory_shape=None):
        return x_shape


@keras.saving.register_keras_serializable(package="tests")
class Subclassed(keras.Model):
    """Chains its layers in `call`, and takes a list or a dict."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.source_embedding = PositionalEmbedding(SOURCE_POSITIONS, SOURCE_VOCAB)
        self.target_embedding = PositionalEmbedding(TARGET_POSITIONS, VOCAB)
        self.encoder = AttentionBlock(name="encoder")
        self.decoder = AttentionBlock(causal=True)
        self.cross = AttentionBlock()
        self.head = layers.Dense(VOCAB)

    def call(self, inputs):
        if isinstance(inputs, dict):
            inputs = inputs["words"], inputs["answer"]
        source, target = inputs
        memory = self.encoder(self.source_embedding(source))
        return self.head(
            self.cross(self.decoder(self.target_embedding(target)), memory)
        )


def randomized(net, seed=0):
    """Weights large enough for each answer to depend on its source and its past."""
    rng = np.random.default_rng(seed)
    for weight in net.weights:
        noise = rng.normal(size=weight.shape)
        scale = {"embeddings": 1.5, "kernel": 0.3}.get(weight.name, 0.1)
        weight.assign((weight.name == "gamma") + scale * noise)
    # After the id 0, `MultiHeadAttention` masks all keys, and its output is arbitrary.
    head = net.model.layers[-1]
    if getattr(head, "units", None) == VOCAB:
        head.bias.assign_add(-30 * np.eye(VOCAB, dtype="float32")[0])
    return net


def wrapped(model, seed=0, **options):
    net = ks.EncoderDecoder(model, start_token_id=START, end_token_id=END, **options)
    return randomized(net, seed)


def hub_layers(mask_zero=True, source_length=None, target_length=None, seed=0):
    """KerasHub's layers, a nested decoder, ids with a float dtype, and a softmax."""
    hub = pytest.importorskip("keras_hub").layers
    embedding = functools.partial(
        hub.TokenAndPositionEmbedding, embedding_dim=WIDTH, mask_zero=mask_zero
    )
    source = keras.Input((source_length,), name="encoder_inputs")
    memory = hub.TransformerEncoder(32, 2, name="encoder")(
        embedding(SOURCE_VOCAB, SOURCE_POSITIONS)(source)
    )
    target = keras.Input((target_length,), name="decoder_inputs")
    memory_input = keras.Input((source_length, WIDTH))
    x = embedding(VOCAB, TARGET_POSITIONS)(target)
    for _ in range(2):
        x = hub.TransformerDecoder(32, 2)(x, memory_input)
    probabilities = layers.Dense(VOCAB, "softmax")(layers.Dropout(0.5)(x))
    decoder = keras.Model([target, memory_input], probabilities)
    return wrapped(keras.Model([source, target], decoder([target, memory])), seed)


def unmasked_hub_layers():
    """The same without a mask, so that padding would change its answers."""
    return hub_layers(mask_zero=False)


def fixed_hub_layers():
    return hub_layers(mask_zero=False, source_length=8, target_length=10)


def custom_layers(seed=0):
    """Custom layers around `MultiHeadAttention`, and a dict of int64 ids."""
    source = keras.Input((None,), dtype="int64", name="encoder_inputs")
    target = keras.Input((None,), dtype="int64", name="decoder_inputs")
    memory = AttentionBlock(name="encoder")(
        PositionalEmbedding(SOURCE_POSITIONS, SOURCE_VOCAB)(source)
    )
    x = AttentionBlock(causal=True)(
        PositionalEmbedding(TARGET_POSITIONS, VOCAB)(target)
    )
    logits = layers.Dense(VOCAB)(AttentionBlock()(x, memory))
    inputs = {"encoder_inputs": source, "decoder_inputs": target}
    return wrapped(keras.Model(inputs, logits), seed)


def subclassed():
    model = Subclassed()
    model([np.ones((2, 6), "int32"), np.ones((2, 4), "int32")])
    return wrapped(model)


def recurrent():
    """Two LSTMs with no mask. The decoder starts from the encoder's two states."""
    source = keras.Input((None,), dtype="int32")
    target = keras.Input((None,), dtype="int32")
    encoder = layers.LSTM(WIDTH, return_state=True, name="encoder")
    _, *states = encoder(layers.Embedding(SOURCE_VOCAB, WIDTH)(source))
    x = layers.Embedding(VOCAB, WIDTH)(target)
    x = layers.LSTM(WIDTH, return_sequences=True)(x, initial_state=states)
    return wrapped(keras.Model([source, target], layers.Dense(VOCAB)(8 * x)), seed=2)


def _attending_decoder(memory_shape, use_hub):
    memory = keras.Input(memory_shape)
    target = keras.Input((None,), dtype="int32")
    if use_hub:
        hub = pytest.importorskip("keras_hub").layers
        x = hub.TokenAndPositionEmbedding(VOCAB, TARGET_POSITIONS, WIDTH)(target)
        x = hub.TransformerDecoder(32, 2, normalize_first=True)(x, memory)
    else:
        x = PositionalEmbedding(TARGET_POSITIONS, VOCAB)(target)
        x = AttentionBlock()(AttentionBlock(causal=True)(x), memory)
    return keras.Model([memory, target], layers.Dense(VOCAB)(x))


def captioner(use_hub=False):
    """A convolutional `encoder` on `IMAGES`."""
    cnn = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Conv2D(6, 3, strides=2, padding="same", activation="relu"),
            layers.Reshape((16, 6)),
        ],
        name="encoder",
    )
    return wrapped(_attending_decoder((16, 6), use_hub), encoder=cnn)


def hub_captioner():
    return captioner(use_hub=True)


def listener(use_hub=True):
    """A strided `encoder` on `CLIPS`, whose length is open."""
    convolution = layers.Conv1D(WIDTH, 3, strides=2, activation="tanh")
    encoder = keras.Sequential([keras.Input((None, 4)), convolution], name="encoder")
    return wrapped(_attending_decoder((None, WIDTH), use_hub), encoder=encoder)


# Each style with its sources. The first ones have a KV cache.
CACHED_STYLES = {
    hub_layers: SOURCES,
    unmasked_hub_layers: SOURCES,
    fixed_hub_layers: SOURCES,
    hub_captioner: IMAGES,
    listener: CLIPS,
}
STYLES = CACHED_STYLES | {
    custom_layers: SOURCES,
    subclassed: SOURCES,
    recurrent: SOURCES,
    captioner: IMAGES,
}


class ByHand:
    """The wrapped models themselves on one source, as `oracle` takes a model."""

    def __init__(self, net, source):
        self._model = net.model
        declared = getattr(net.model, "input", None)
        self._keys = list(declared) if isinstance(declared, dict) else None
        lengths = [None, None]
        if declared is not None:
            tensors = declared.values() if self._keys else declared
            lengths = [tensor.shape[1] for tensor in tensors]
        self._target_length = lengths[1] or TARGET_POSITIONS
        self._source = np.array(source)[None]
        if net.encoder is not None:
            self._source = net.encoder(self._source)
        elif lengths[0] and self._source.ndim == 2:
            self._source = np.pad(self._source, [(0, 0), (0, lengths[0] - len(source))])
        self._logits = {}

    def logits(self, ids):
        if tuple(ids) not in self._logits:
            # One length for all, since eager JAX compiles each shape.
            target = np.pad(ids, (0, self._target_length - len(ids)))[None]
            inputs = [
                ops.convert_to_tensor(self._source),
                ops.convert_to_tensor(target),
            ]
            if self._keys:
                inputs = dict(zip(self._keys, inputs, strict=True))
            output = ops.convert_to_numpy(self._model(inputs))[0, len(ids) - 1]
            is_softmax = output.min() >= 0 and abs(output.sum() - 1) < 1e-4
            self._logits[tuple(ids)] = np.log(output) if is_softmax else output
        return self._logits[tuple(ids)]

    def greedy(self, steps):
        return oracle.greedy(self, [START], steps, [END])

    def beams(self, steps, num_beams=3):
        """The best sequence of a beam search."""
        hypotheses = oracle.beam_search(
            self, [START], steps, [END], num_beams, **BEAM_SETTINGS
        )
        return hypotheses[0][1]

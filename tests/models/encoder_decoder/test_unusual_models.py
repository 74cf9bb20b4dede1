"""Valid models whose trials could mislead, and models that change after a call."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_samplers as ks
from tests.support import oracle
from tests.support.encoder_decoders import (
    BEAM_SETTINGS,
    START,
    VOCAB,
    WIDTH,
    randomized,
)
from tests.support.models import generator

SOURCES = [[5], [4, 5, 6], [*range(1, 11)]]


def ids_input():
    return keras.Input((None,), dtype="int32")


def decoder(embedding=None):
    features, target = keras.Input((WIDTH,)), ids_input()
    embedding = embedding or layers.Embedding(VOCAB + 1, WIDTH)
    hidden = ops.sin(embedding(target) + features[:, None])
    return keras.Model([features, target], layers.Dense(VOCAB)(hidden))


def wrapped(encoder, start_token_id=START, model=None):
    return ks.EncoderDecoder(
        model or decoder(), encoder=encoder, start_token_id=start_token_id
    )


def mean_encoder():
    return keras.Sequential(
        [layers.Embedding(20, WIDTH), layers.GlobalAveragePooling1D()]
    )


class Unpadded:
    """The model itself on one source, as `oracle` takes a model."""

    def __init__(self, net, source):
        self._net = net
        self._source = ops.convert_to_tensor(np.array([source]))

    def logits(self, ids):
        ids = [self._net.start_token_id, *ids[1:]]  # The oracle need not know it.
        target = ops.convert_to_tensor(np.pad(ids, (0, 4 - len(ids)))[None])
        return ops.convert_to_numpy(self._net([self._source, target]))[0, len(ids) - 1]


def check(net, sources):
    answers = generator(net, run_eagerly=True).generate(
        sources, max_new_tokens=2, details=True, verbose=False
    )
    for source, answer in zip(sources, answers, strict=True):
        model = Unpadded(net, source)
        assert answer.token_ids == oracle.greedy(model, [START], 2)
        expected = oracle.log_probs(model, [START], answer.token_ids)
        np.testing.assert_allclose(answer.token_log_probs, expected, atol=1e-5)


def test_the_first_batch_of_a_sequential_fixes_no_length():
    encoder = mean_encoder()
    encoder(np.ones((2, 5), "int32"))
    check(randomized(wrapped(encoder)), SOURCES)


@pytest.mark.turns(3)
def test_a_normalized_vector_is_not_taken_for_ids():
    encoder = keras.Sequential([keras.Input((WIDTH,)), layers.LayerNormalization()])
    vectors = np.random.default_rng(0).normal(size=(2, WIDTH)).astype("float32")
    check(wrapped(encoder), vectors)


@pytest.mark.turns(3)
def test_padding_that_only_a_short_source_shows():
    table = np.eye(WIDTH)[1 + np.arange(20) % 2] - 0.5
    table[:, 0], table[:, 3:] = np.arange(20) / 20, 0
    table[0] = 0  # Below the maximum of an odd and an even id, but not of one id.
    embedding = layers.Embedding(20, WIDTH, weights=[table])
    encoder = keras.Sequential([ids_input(), embedding, layers.GlobalMaxPooling1D()])
    check(wrapped(encoder), SOURCES)


@pytest.mark.turns(3)
def test_an_encoder_that_takes_only_even_lengths():
    class Pairs(keras.Layer):
        def call(self, x):
            return ops.sum(ops.reshape(x, (ops.shape(x)[0], -1, WIDTH)), axis=1)

    net = wrapped(Pairs())
    clips = [np.ones((length, WIDTH // 2), "float32") for length in (4, 6)]
    check(net, clips)


def hub_decoder():
    hub = pytest.importorskip("keras_hub").layers
    memory, target = keras.Input((None, WIDTH)), ids_input()
    hidden = layers.Embedding(VOCAB + 1, WIDTH)(target)
    mask = ops.cast(target > 0, "int32")
    hidden = hub.TransformerDecoder(8, 2)(hidden, memory, decoder_padding_mask=mask)
    logits = layers.Dense(VOCAB)(hidden)
    return keras.Model([memory, target], ops.log_softmax(logits))


@pytest.mark.turns(4)
@pytest.mark.parametrize("use_hub", [False, True])
def test_a_start_token_that_the_model_never_predicts(use_hub, mode):
    encoder = keras.Sequential([ids_input(), layers.Embedding(20, WIDTH)])
    if not use_hub:
        encoder.add(layers.GlobalAveragePooling1D())
    net = randomized(wrapped(encoder, VOCAB, hub_decoder() if use_hub else None))
    beams = generator(net, ks.BeamSampler(3, **BEAM_SETTINGS), **mode)
    model = Unpadded(net, SOURCES[1])
    best = oracle.beam_search(model, [START], 3, [], 3, **BEAM_SETTINGS)[0][1]
    assert beams.generate(SOURCES[1], max_new_tokens=3) == best
    expected = sum(oracle.log_probs(model, [START], best))
    assert beams.score(SOURCES[1], best) == pytest.approx(expected, abs=1e-4)
    assert beams._adapter().is_fast == use_hub
    assert beams.score(SOURCES[1], [0, 4]) == pytest.approx(
        sum(oracle.log_probs(model, [START], [0, 4])), abs=1e-4
    )


@pytest.mark.turns(3)
def test_a_failing_decoder_is_not_tried_on_huge_sources():
    lengths = []

    class Recorder(keras.Layer):
        def call(self, x):
            lengths.append(x.shape[1] or 0)
            return ops.mean(x, axis=1)

    encoder = keras.Sequential([keras.Input((None, WIDTH)), Recorder()])
    lengths.clear()
    with pytest.raises(ValueError, match=r"`start_token_id`.*target \[99, "):
        generator(wrapped(encoder, 99)).generate(np.ones((3, WIDTH)))
    assert max(lengths) == 64


@pytest.mark.turns(3)
def test_an_encoder_that_needs_a_long_waveform():
    pooling = layers.Conv1D(WIDTH, 300, strides=300)
    encoder = keras.Sequential(
        [keras.Input((None, 1)), pooling, layers.GlobalAveragePooling1D()]
    )
    check(wrapped(encoder), [np.ones((600, 1), "float32")])


# Each with the shortest input that gives an output. All keep the number of channels,
# so that a convolution which gives back its input would go unnoticed.
WINDOWS = {
    "convolution": (lambda: [layers.Conv1D(WIDTH, 2, strides=2)], 2),
    "pooling": (lambda: [layers.AveragePooling1D(3)], 3),
    "three": (lambda: [layers.Conv1D(WIDTH, 3, strides=2) for _ in range(3)], 15),
}


@pytest.mark.parametrize("takes_ids", [True, False], ids=["ids", "floats"])
@pytest.mark.parametrize("name", WINDOWS)
def test_a_source_that_is_smaller_than_a_window_is_refused(name, takes_ids):
    make_layers, shortest = WINDOWS[name]
    if takes_ids:
        first_layers = [ids_input(), layers.Embedding(20, WIDTH)]
        source = [*range(1, shortest + 1)]
        message = f"at least {shortest} tokens"
    else:
        first_layers = [keras.Input((None, WIDTH))]
        source = np.ones((shortest, WIDTH), "float32")
        message = rf"smaller than a convolution needs.*\({shortest - 1}, {WIDTH}\)"
    total = layers.Lambda(lambda x: ops.sum(x, axis=1))
    net = wrapped(keras.Sequential([*first_layers, *make_layers(), total]))
    check(net, [source])
    with pytest.raises(ValueError, match=message):
        generator(net, run_eagerly=True).generate(source[:-1], max_new_tokens=1)


def test_a_convolution_keeps_the_call_that_a_user_gave_it():
    convolution = layers.Conv1D(WIDTH, 3)

    def padded_call(inputs):
        padded = ops.pad(inputs, [[0, 0], [2, 0], [0, 0]])
        return layers.Conv1D.call(convolution, padded)

    convolution.call = padded_call
    total = layers.Lambda(lambda x: ops.sum(x, axis=1))
    net = wrapped(keras.Sequential([keras.Input((None, WIDTH)), convolution, total]))
    check(net, [np.ones((1, WIDTH), "float32")])
    assert convolution.call is padded_call


class Letters:
    def __init__(self, first_id):
        self._offset = ord("a") - first_id

    def encode(self, text):
        return [ord(letter) - self._offset for letter in text]

    def decode(self, ids):
        return "".join(chr(token + self._offset) for token in ids)


@pytest.mark.turns(3)
def test_a_new_source_tokenizer_is_used():
    net = wrapped(mean_encoder())
    translator = generator(net)
    for first_id in (1, 5):
        net.source_tokenizer = Letters(first_id)
        assert translator.tokenize("ab") == [first_id, first_id + 1]


@keras.saving.register_keras_serializable(package="tests")
class WithoutBuild(keras.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(WIDTH)

    def call(self, x):
        return self.dense(x)


@pytest.mark.filterwarnings("ignore:`build\\(\\)` was called on layer")
def test_an_encoder_without_a_build_method_keeps_its_weights(tmp_path):
    captioner = generator(wrapped(WithoutBuild()), run_eagerly=True)
    vectors = np.ones((1, 3), "float32")
    score = captioner.score(vectors, [4])
    captioner.save(tmp_path / "captioner.keras")
    loaded = keras.saving.load_model(tmp_path / "captioner.keras")
    assert loaded.score(vectors, [4]) == score


def test_shared_layers_are_refused_before_a_file_is_written(tmp_path):
    embedding = layers.Embedding(VOCAB, WIDTH, name="table")
    source = ids_input()
    encoder = keras.Model(source, ops.mean(embedding(source), axis=1))
    with pytest.raises(ValueError, match=r"share no layer.*table/embeddings"):
        wrapped(encoder, model=decoder(embedding)).save(tmp_path / "net.keras")

"""The ways in which a user may write a model, and those that are refused."""

import pickle

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_samplers as ks
from tests.support import oracle
from tests.support.encoder_decoders import (
    BEAM_SETTINGS,
    END,
    IMAGES,
    SOURCES,
    START,
    TARGET_POSITIONS,
    VOCAB,
    WIDTH,
    ByHand,
    PositionalEmbedding,
    Subclassed,
    randomized,
)
from tests.support.models import FEW_STEPS, generator

OPTIONS = {"start_token_id": START, "end_token_id": END}


def ids_input(name):
    return keras.Input((None,), dtype="int32", name=name)


def counting(source, target):
    """Fake logits: the next token is the last one plus the sum of the source's ids."""
    following = target + ops.sum(source, axis=1, keepdims=True)
    return 20 * ops.one_hot(following % VOCAB, VOCAB)


def answers_of(model, **options):
    net = ks.EncoderDecoder(model, start_token_id=START, **options)
    return generator(net, **FEW_STEPS).generate([[1], [1, 2]], max_new_tokens=2)


COUNTED = [[3, 4], [5, 8]]


@pytest.mark.parametrize(
    ("pack", "target_input"),
    [
        (lambda source, target: [target, source], 0),
        (lambda source, target: (target, source), -2),
        (lambda source, target: [target, source], "answer"),
        (lambda source, target: {"words": source, "answer": target}, None),
        (lambda source, target: {"answer": target, "words": source}, "answer"),
    ],
)
def test_the_target_is_the_last_input_or_the_named_one(pack, target_input):
    source, target = ids_input("words"), ids_input("answer")
    model = keras.Model(pack(source, target), counting(source, target))
    assert answers_of(model, target_input=target_input) == COUNTED
    net = ks.EncoderDecoder(model, start_token_id=START, target_input=target_input)
    copy = generator(pickle.loads(pickle.dumps(net)), **FEW_STEPS)
    assert copy.generate([[1], [1, 2]], max_new_tokens=2) == COUNTED


def test_masks_go_to_the_inputs_that_are_named_after_them():
    names = ["target_mask", "source", "target", "source_mask"]
    inputs = {name: ids_input(name) for name in names}
    length = inputs["source_mask"]  # So each source counts as its length.
    model = keras.Model(
        inputs, counting(length, inputs["target"] * inputs["target_mask"])
    )
    assert answers_of(model) == [[3, 4], [4, 6]]


def test_an_encoder_with_several_outputs():
    source = ids_input("source")
    total = ops.sum(source, axis=1, keepdims=True)
    encoder = keras.Model(source, [3 * total, 2 * total])
    first, second = keras.Input((1,), dtype="int32"), keras.Input((1,), dtype="int32")
    target = ids_input("target")
    decoder = keras.Model([target, first, second], counting(first - second, target))
    assert answers_of(decoder, encoder=encoder, target_input=0) == COUNTED


def test_a_tensor_without_rows_does_not_follow_the_beams():
    class Constant(keras.Layer):
        def call(self, source):
            return ops.zeros((1, 1), "int32")

    source, target = ids_input("source"), ids_input("target")
    model = keras.Model([source, target], counting(source, target + Constant()(source)))
    beams = generator(
        ks.EncoderDecoder(model, start_token_id=START), "beam", **FEW_STEPS
    )
    assert beams.generate([[1], [1, 2]], max_new_tokens=2) == COUNTED


def test_the_logits_are_found_among_other_outputs():
    source, target = ids_input("source"), ids_input("target")
    logits = counting(source, target)
    hidden = layers.Embedding(VOCAB, 5)(target)
    assert answers_of(keras.Model([source, target], [hidden, logits])) == COUNTED
    outputs = {"attention": -logits, "logits": logits}
    assert answers_of(keras.Model([source, target], outputs)) == COUNTED


def test_a_subclassed_model_that_takes_a_dict():
    model = Subclassed()
    with pytest.raises(ValueError, match="called or trained once"):
        answers_of(model, target_input="answer")
    net = ks.EncoderDecoder(model, target_input="answer", **OPTIONS)
    net({"answer": np.ones((1, 3), "int32"), "words": np.ones((1, 4), "int32")})
    answer = generator(randomized(net), **FEW_STEPS).generate(SOURCES[0], max_length=4)
    assert answer == ByHand(net, SOURCES[0]).greedy(3)


class Tied(keras.Model):
    """Its `call` computes with a weight, so that a trace would not follow training."""

    def __init__(self):
        super().__init__()
        self.table = layers.Embedding(VOCAB, WIDTH)
        self.dense = layers.Dense(WIDTH)

    def call(self, inputs):
        source, target = inputs
        summary = self.dense(ops.mean(source, axis=(1, 2)))
        hidden = ops.tanh(self.table(target) + summary[:, None])
        return ops.matmul(hidden, ops.transpose(self.table.embeddings))


def test_an_unbuilt_model_that_cannot_be_split():
    net = ks.EncoderDecoder(Tied(), **OPTIONS)
    captioner = generator(net, **FEW_STEPS)
    with pytest.raises(ValueError, match="must first be called"):
        ks.Generator.ensemble([captioner, captioner])
    with pytest.warns(
        UserWarning, match=r"runs again for each token.*`EncoderDecoder\("
    ):
        captioner.generate(IMAGES, max_new_tokens=1)
    randomized(net, seed=1)
    answer = captioner.generate(IMAGES[0], max_new_tokens=3, details=True)
    expected = oracle.log_probs(ByHand(net, IMAGES[0]), [START], answer.token_ids)
    np.testing.assert_allclose(answer.token_log_probs, expected, atol=1e-4)


@pytest.mark.hub
def test_a_subclassed_model_of_hub_layers_gets_the_kv_cache():
    from keras_hub import layers as hub

    class Translator(keras.Model):
        def __init__(self):
            super().__init__()
            self.embed = hub.TokenAndPositionEmbedding(20, 24, WIDTH)
            self.blocks = [hub.TransformerDecoder(8, 2), hub.TransformerDecoder(8, 2)]
            self.head = layers.Dense(VOCAB)

        def call(self, inputs):
            source, target = inputs
            x = self.blocks[0](self.embed(target))  # It has no cross-attention.
            mask = ops.not_equal(source, 0)
            return self.head(
                self.blocks[1](x, self.embed(source), encoder_padding_mask=mask)
            )

    net = ks.EncoderDecoder(Translator(), **OPTIONS)
    translator = generator(net, ks.BeamSampler(3, **BEAM_SETTINGS), **FEW_STEPS)
    translator.generate(SOURCES, max_new_tokens=0)
    randomized(net)
    answers = translator.generate(SOURCES, max_new_tokens=4)
    assert answers == [ByHand(net, source).beams(4) for source in SOURCES]
    assert translator._adapter().is_fast
    assert not net.model.head._inbound_nodes


class Smeared(PositionalEmbedding):
    """Each position also sees the tokens before it."""

    def call(self, ids):
        return ops.cumsum(super().call(ids), axis=1)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("embedding", "is_cached"), [(PositionalEmbedding, True), (Smeared, False)]
)
def test_a_custom_embedding_keeps_the_cache_if_it_reads_each_token_alone(
    embedding, is_cached
):
    from keras_hub import layers as hub

    source, target = keras.Input((4, WIDTH)), ids_input("target")
    hidden = hub.TransformerDecoder(8, 2)(
        embedding(TARGET_POSITIONS, VOCAB)(target), source
    )
    model = keras.Model([source, target], layers.Dense(VOCAB)(hidden))
    net = randomized(ks.EncoderDecoder(model, **OPTIONS))
    reader = generator(net, **FEW_STEPS)
    features = IMAGES[0].reshape(4, WIDTH)
    answer = reader.generate(features, max_new_tokens=4, details=True)
    by_hand = ByHand(net, features)
    expected = oracle.log_probs(by_hand, [START], answer.token_ids)
    np.testing.assert_allclose(answer.token_log_probs, expected, atol=1e-4)
    with_padding = sum(oracle.log_probs(by_hand, [START], [5, 0, 7]))
    assert reader.score(features, [5, 0, 7]) == pytest.approx(with_padding, abs=1e-3)
    assert reader._adapter().is_fast == is_cached
    assert reader._adapter().context == TARGET_POSITIONS


class CachedDecoder(keras.Model):
    """Sums its embeddings from the encoding on. That sum is its cache."""

    def __init__(self):
        super().__init__()
        self.table = layers.Embedding(VOCAB, WIDTH)
        self.head = layers.Dense(VOCAB)
        self.whole_passes = 0

    def call(self, inputs):
        encoding, target = inputs
        self.whole_passes += 1
        sums = encoding[:, None] + ops.cumsum(self.table(target), axis=1)
        return self.head(ops.sin(sums) * encoding[:, None])

    def init_cache(self, batch_size, max_length, encoding):
        return encoding

    def call_with_cache(self, inputs, cache, index):
        encoding, token_ids = inputs
        cache += self.table(token_ids[:, 0])
        return self.head(ops.sin(cache) * encoding)[:, None], cache


def test_a_decoder_with_its_own_cache(mode):
    encoder = keras.Sequential(
        [keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(WIDTH)]
    )
    net = ks.EncoderDecoder(CachedDecoder(), encoder=encoder, **OPTIONS)
    captioner = generator(net, ks.BeamSampler(3, **BEAM_SETTINGS), **mode)
    captioner.generate(IMAGES, max_new_tokens=0)
    randomized(net)
    passes = net.model.whole_passes
    answers = captioner.generate(IMAGES, max_new_tokens=5)
    assert net.model.whole_passes == passes
    assert answers == [ByHand(net, image).beams(5) for image in IMAGES]


def model_of(function, *names):
    inputs = [ids_input(name) for name in names or ("source", "target")]
    return keras.Model(inputs, function(*inputs))


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda: model_of(lambda x: counting(x, x), "ids"), {}, "needs no `Enc"),
        (
            lambda: model_of(lambda a, b, c: counting(a + b, c), "a", "b", "c"),
            {},
            r"one source.*inputs=\['a', 'b', 'c'\]",
        ),
        (
            lambda: model_of(lambda a, b, c: counting(a * c, b), "a", "b", "mask"),
            {},
            "The name of a mask must begin",
        ),
        (lambda: model_of(counting), {"target_input": "y"}, "'source', 'target'.*'y'"),
        (lambda: model_of(counting), {"target_input": 2}, "2 inputs.*target_input=2"),
        (
            lambda: model_of(counting),
            {"target_input": 0},
            "`target_input`.*output shape",
        ),
        (
            lambda: model_of(counting),
            {"end_token_id": VOCAB},
            "below the model's vocab",
        ),
        (
            lambda: model_of(lambda x, y: counting(0 * x, ops.flip(y, axis=1))),
            {},
            "must be causal",
        ),
        (
            lambda: model_of(lambda x, y: [counting(x, y), counting(x, y + 1)]),
            {},
            "must give logits",
        ),
        (lambda: model_of(lambda x, y: counting(x, y) * np.nan), {}, "Received: NaN"),
    ],
)
def test_a_model_that_cannot_be_right_is_refused(build, options, message):
    with pytest.raises(ValueError, match=message):
        answers_of(build(), **options)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "a name"},
        {"encoder": len},
        {"source_tokenizer": "english"},
        {"start_token_id": "[start]"},
        {"end_token_id": [3]},
        {"target_input": 1.0},
    ],
)
def test_an_argument_of_the_wrong_kind(options):
    (name,) = options
    with pytest.raises(TypeError, match=f"`{name}` must be"):
        ks.EncoderDecoder(**{"model": model_of(counting), **OPTIONS, **options})

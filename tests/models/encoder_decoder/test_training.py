"""`fit` and `evaluate`, on the `EncoderDecoder` itself and through a `Generator`."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_samplers as ks
from tests.support import encoder_decoders as toys
from tests.support import oracle
from tests.support.encoder_decoders import CLIPS, END, IMAGES, START, VOCAB, ByHand
from tests.support.models import FEW_STEPS, generator, shared_model

TEXTS = ["a b c", "[start] h [end]", "d d"]
TARGETS = [[4, 5, 6, END], [11, END], [7, 7, END]]


def vectorizer():
    words = ["[start]", "[end]", *"abcdefgh"]
    return layers.TextVectorization(standardize=None, vocabulary=words)


def mean_loss(net, sources):
    pairs = zip(sources, TARGETS, strict=True)
    log_probs = [oracle.log_probs(ByHand(net, x), [START], y) for x, y in pairs]
    return -np.concatenate(log_probs).mean()


@pytest.mark.parametrize(
    ("style", "x", "sources"),
    [
        (toys.custom_layers, ["a", "h g f", "c c"], [[4], [11, 10, 9], [6, 6]]),
        (toys.fixed_hub_layers, toys.SOURCES, toys.SOURCES),
        (toys.captioner, IMAGES, IMAGES),
    ],
    ids=["texts", "ids", "floats"],
)
def test_the_loss_is_the_mean_over_the_targets_and_their_ends(style, x, sources):
    net = shared_model(style)
    model = generator(net, tokenizer=vectorizer(), **FEW_STEPS)
    loss = model.evaluate(x, TEXTS, batch_size=2, verbose=0)
    assert loss == pytest.approx(mean_loss(net, sources), rel=1e-4)


def test_a_dataset_of_images_and_captions():
    tf = pytest.importorskip("tensorflow")
    net = shared_model(toys.captioner)
    model = generator(net, tokenizer=vectorizer(), **FEW_STEPS)
    dataset = tf.data.Dataset.from_tensor_slices((IMAGES, TEXTS))
    for batches in (dataset, dataset.batch(2)):
        loss = model.evaluate(batches, verbose=0)
        assert loss == pytest.approx(mean_loss(net, IMAGES), rel=1e-4)


@keras.saving.register_keras_serializable(package="tests")
class Memorizer(keras.Model):
    """A decoder whose softmax is hidden in its `call`."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.table = layers.Embedding(VOCAB, 32)
        self.head = layers.Dense(VOCAB)

    def call(self, inputs):
        encoding, target = inputs
        hidden = ops.cumsum(self.table(target), axis=1) * encoding[:, None]
        return ops.softmax(self.head(ops.tanh(hidden)))


def memorizer():
    keras.utils.set_random_seed(0)
    encoder = keras.Sequential([layers.Flatten(), layers.Dense(32)])
    return ks.EncoderDecoder(
        Memorizer(), encoder=encoder, start_token_id=START, end_token_id=END
    )


def test_a_generator_learns_captions_and_keeps_them(tmp_path):
    captioner = ks.Generator(memorizer(), vectorizer())
    captioner.compile(keras.optimizers.Adam(0.03), sampler="greedy")
    images = np.tile(IMAGES, (100, 1, 1, 1))
    history = captioner.fit(
        images, TEXTS * 100, batch_size=6, validation_split=0.02, verbose=0
    )
    expected = mean_loss(captioner.model, IMAGES)
    assert history.history["val_loss"][0] == pytest.approx(expected, abs=1e-4)
    captioner.save(tmp_path / "captioner.keras")
    loaded = keras.saving.load_model(tmp_path / "captioner.keras")
    assert loaded.generate(IMAGES) == ["a b c", "h", "d d"]
    assert loaded.evaluate(IMAGES, TEXTS, verbose=0) == pytest.approx(
        expected, abs=1e-4
    )


def test_the_encoder_decoder_itself_trains_and_saves(tmp_path):
    net = memorizer()
    net.compile(keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy")
    ids = np.array([[START, 4, END], [START, 5, END], [START, 6, END]] * 100)
    images = np.tile(IMAGES, (100, 1, 1, 1))
    net.fit([images, ids[:, :-1]], ids[:, 1:], batch_size=6, verbose=0)
    net.save(tmp_path / "net.keras")
    loaded = generator(keras.saving.load_model(tmp_path / "net.keras"), **FEW_STEPS)
    assert loaded.generate(IMAGES) == [[4, END], [5, END], [6, END]]


@pytest.mark.turns(2)
def test_sources_that_training_would_have_to_pad():
    listener = ks.Generator(shared_model(toys.listener), vectorizer())
    with pytest.raises(ValueError, match=r"one shape.*\(9, 4\) and \(14, 4\)"):
        listener.fit(CLIPS, TEXTS)
    net = shared_model(toys.unmasked_hub_layers)
    unmasked = generator(net, tokenizer=vectorizer(), **FEW_STEPS)
    with pytest.warns(UserWarning, match="reads padding.*mask_zero"):
        unmasked.evaluate(["a", "b c"], ["a", "b"], verbose=0)
    with pytest.raises(ValueError, match="a completion for each"):
        unmasked.fit([[4], [5]], TEXTS)


@pytest.mark.slow
@pytest.mark.turns(3)
def test_a_quantized_model_with_lora_answers_from_its_new_layers():
    net = toys.hub_captioner()
    captioner = generator(net, **FEW_STEPS)
    captioner.generate(IMAGES, max_new_tokens=1)
    net.quantize("int8")
    captioner.enable_lora(2)
    for weight in captioner.trainable_weights:
        weight.assign(np.random.default_rng(0).normal(0, 0.3, weight.shape))
    answer = captioner.generate(IMAGES[0], max_new_tokens=3, details=True)
    expected = oracle.log_probs(ByHand(net, IMAGES[0]), [START], answer.token_ids)
    np.testing.assert_allclose(answer.token_log_probs, expected, atol=0.02)

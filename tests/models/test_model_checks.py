"""A model of one's own must be causal, and its second input must be a mask."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_samplers as ks
from keras_samplers.models.adapters.choice import adapter_for
from tests.support.models import FEW_STEPS, Letters, generator

pytestmark = pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict")


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


def ids(name=None, length=None, dtype="int32"):
    return keras.Input((length,), dtype=dtype, name=name)


def embed(tokens):
    return layers.Embedding(16, 8)(tokens)


def around(mix, dtype=None):
    tokens = ids()
    return keras.Model(tokens, layers.Dense(16, dtype=dtype)(mix(embed(tokens))))


def attend(x, memory=None, causal=False, **options):
    attention = layers.MultiHeadAttention(2, 4, **options)
    return x + attention(x, x if memory is None else memory, use_causal_mask=causal)


def translator(arrange, lengths=(None, None), prepare=lambda tokens: tokens):
    source = ids(length=lengths[0])
    target = ids(length=lengths[1])
    x = attend(embed(prepare(target)), embed(prepare(source)))
    probabilities = layers.Dense(16, activation="softmax")(x)
    return keras.Model(arrange(source, target), probabilities)


def adding_two_embeddings():
    inputs = [ids(), ids()]
    return keras.Model(inputs, layers.Dense(16)(embed(inputs[0]) + embed(inputs[1])))


def captioner():
    image = keras.Input((4, 4, 3))
    tokens = ids()
    features = layers.Reshape((6, 8))(image)
    return keras.Model([image, tokens], attend(embed(tokens), features))


class Subclassed(keras.Model):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, inputs):
        return self.function(inputs)


def one_hot(tokens):
    return ops.one_hot(tokens, 16)


def hidden(tokens):
    """Comes between an input and its embedding, so that the graph tells nothing."""
    return tokens + 0


ENCODER_DECODERS = {
    "list": lambda: translator(lambda source, target: [source, target]),
    "target first": lambda: translator(lambda source, target: [target, source]),
    "dict": lambda: translator(lambda source, target: {"a": source, "b": target}),
    "two lengths": lambda: translator(lambda *inputs: inputs, (5, 7)),
    "no lookup in sight": lambda: translator(lambda *inputs: inputs, prepare=hidden),
    "no lookup in sight, target first": lambda: translator(
        lambda source, target: [target, source], prepare=hidden
    ),
    "position by position": adding_two_embeddings,
    "image": captioner,
    "subclassed pair": lambda: Subclassed(lambda x: one_hot(x[0]) + one_hot(x[1])),
    "subclassed dict": lambda: Subclassed(lambda x: one_hot(x["target"])),
}
NOT_CAUSAL = {
    "attention": lambda: around(attend),
    "attention in bfloat16": lambda: around(attend, "bfloat16"),
    "convolution": lambda: around(layers.Conv1D(8, 3, padding="same")),
    "mean": lambda: around(lambda x: x + ops.mean(x, 1, keepdims=True)),
    "one token ahead": lambda: Subclassed(lambda x: one_hot(ops.roll(x, -1, 1))),
}


@pytest.mark.parametrize("kind", ENCODER_DECODERS)
def test_an_encoder_decoder_is_refused_with_a_pointer(kind):
    with pytest.raises(ValueError, match=r"`model`.*`EncoderDecoder`") as error:
        ks.Generator(ENCODER_DECODERS[kind]()).generate([2], 4)
    assert len(str(error.value)) < 260


@pytest.mark.turns(2)
@pytest.mark.parametrize("kind", NOT_CAUSAL)
def test_a_model_that_sees_later_tokens_is_refused(kind):
    model = ks.Generator(NOT_CAUSAL[kind](), Letters())
    for call in (model.generate, model.evaluate, lambda x: model.score(x, "a")):
        with pytest.raises(ValueError, match="`model` must be causal"):
            call(["ab"])


def test_a_cache_of_ones_own_does_not_excuse_it():
    model = NOT_CAUSAL["one token ahead"]()
    model.init_cache = lambda batch_size, max_length: ops.zeros((batch_size, 1))
    model.call_with_cache = lambda tokens, cache, index: (one_hot(tokens), cache)
    with pytest.raises(ValueError, match="`model` must be causal"):
        adapter_for(model)


def by_fft(tokens):
    """A running sum, whose rounding depends on all the tokens."""
    x = ops.convert_to_numpy(one_hot(tokens))
    length = x.shape[1]
    spectra = [np.fft.rfft(y, 2 * length, axis=1) for y in (x, np.ones_like(x))]
    sums = np.fft.irfft(spectra[0] * spectra[1], axis=1)[:, :length]
    return ops.convert_to_tensor(sums, "float32")


def with_noisy_router():
    rng = np.random.default_rng(0)
    return Subclassed(lambda tokens: one_hot(tokens) * float(rng.integers(1, 3)))


CAUSAL = {
    "dropout": lambda: around(lambda x: attend(x, causal=True, dropout=0.5)),
    "dropout that stays on": lambda: around(
        lambda x: layers.Dropout(0.5)(x, training=True)
    ),
    "float16": lambda: around(
        lambda x: ops.cast(
            attend(ops.cast(x, "float16"), None, True, dtype="float16"), "float32"
        )
    ),
    "noisy router": with_noisy_router,
    "fft": lambda: Subclassed(by_fft),
    "banned tokens": lambda: Subclassed(lambda x: ops.log(one_hot(x)) + 3),
    "four positions": lambda: Subclassed(
        lambda x: one_hot(x) + ops.zeros((4, 16))[: x.shape[1]]
    ),
}


@pytest.mark.turns(2)
@pytest.mark.parametrize("kind", CAUSAL)
def test_noise_and_rounding_are_no_dependence(kind):
    model = CAUSAL[kind]()
    for _ in range(10 if kind == "noisy router" else 1):
        assert adapter_for(model).vocab_size == 16


@pytest.mark.parametrize(
    "arrange",
    [
        lambda tokens, mask: [tokens(), mask()],
        lambda tokens, mask: [mask("attention_mask"), tokens()],
        lambda tokens, mask: {"tokens": tokens(), "real": mask(dtype="bool")},
        lambda tokens, mask: {"tokens": tokens(), "padding": mask()},
    ],
)
def test_the_mask_is_found_by_its_place_name_or_dtype(arrange):
    made = {}

    def make(role):
        return lambda *args, **kwargs: made.setdefault(role, ids(*args, **kwargs))

    inputs = arrange(make("tokens"), make("mask"))
    logits = one_hot(made["tokens"] + ops.cast(made["mask"], "int32"))
    model = generator(keras.Model(inputs, logits), **FEW_STEPS)
    assert model.generate([3], 4) == [3, 4, 5, 6]


def test_the_check_takes_three_passes_once():
    passes = []
    model = generator(
        Subclassed(lambda x: passes.append(x) or one_hot(x)), tokenizer=Letters()
    )
    model.model(np.ones((1, 2), "int32"))
    passes.clear()
    for _ in range(2):
        model.tokenize("ab")
    assert len(passes) == 1 + 3  # The first shows the vocabulary.

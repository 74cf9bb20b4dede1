"""A user's model with `TransformerDecoder` layers gets a KV cache, unchanged."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_samplers as ks
from keras_samplers.models.adapters.choice import adapter_for
from keras_samplers.models.adapters.fast_path import FastAdapter
from tests.support import array
from tests.support.models import generator
from tests.support.whole_pass import assert_scored_by, first_sequences

pytestmark = pytest.mark.hub

# Id 0 is among them, also at the start, since a mask may hide it.
PROMPTS = [[0, 4], [7, 0, 3, 1, 2] * 4, [5]]


@pytest.fixture
def hub():
    from keras_hub import layers

    return layers


def ids(length=None, **options):
    return keras.Input((length,), dtype="int32", **options)


def sequential(hub):
    return keras.Sequential(
        [
            hub.TokenAndPositionEmbedding(8, 40, 8, mask_zero=True),
            hub.TransformerDecoder(12, 2),
            layers.Dropout(0.5),
            hub.TransformerDecoder(12, 4, normalize_first=True, activation="gelu"),
            layers.Dense(8, activation="softmax"),
        ]
    )


def tied_with_sines(hub):
    tokens = ids()
    table = hub.ReversibleEmbedding(8, 8, mask_zero=True)
    x = table(tokens) * 8**0.5
    x = x + hub.SinePositionEncoding()(x)
    x = hub.TransformerDecoder(12, 2)(x)
    return keras.Model(tokens, table(layers.LayerNormalization()(x), reverse=True))


def with_a_mask_and_a_fixed_length(hub):
    inputs = {name: ids(40, name=name) for name in ("token_ids", "padding_mask")}
    x = layers.Embedding(8, 8, mask_zero=True)(inputs["token_ids"])
    x = layers.Add()([x, hub.PositionEmbedding(40)(x)])
    block = hub.TransformerDecoder(12, 2)
    for _ in range(2):  # The same weights, with keys of their own each time.
        x = block(x, decoder_padding_mask=inputs["padding_mask"])
    return keras.Model(inputs, {"hidden": x, "logits": layers.Dense(8)(x)})


def nested_with_a_pad_id(hub):
    tokens = ids()
    embedded = hub.TokenAndPositionEmbedding(8, 40, 8)(tokens)
    mask = keras.ops.not_equal(tokens, 3)
    x = hub.TransformerDecoder(12, 2)(embedded, decoder_padding_mask=mask)
    inner = keras.Sequential([hub.TransformerDecoder(12, 2), layers.Dense(8)])
    return keras.Model(tokens, layers.Softmax()(inner(x - embedded / 2)))


def around(hub, between=lambda x: x, **call):
    tokens = ids()
    x = hub.TokenAndPositionEmbedding(8, 40, 8)(tokens)
    x = between(hub.TransformerDecoder(12, 2)(x, **call))
    return keras.Model(tokens, layers.Dense(8)(x))


def randomized(model):
    adapter_for(model)  # Builds it.
    rng = np.random.default_rng(0)
    model.set_weights([x + 0.4 * rng.normal(size=x.shape) for x in model.get_weights()])
    return model


def assert_as_uncached(model, sampler, **flags):
    wrapped = generator(model, sampler, **flags)
    result = wrapped.decode(PROMPTS, max_new_tokens=9, seed=1)
    tokens, mask = first_sequences(result)
    if isinstance(getattr(model, "input", None), dict):
        padding = [(0, 0), (0, 40 - tokens.shape[1])]
        inputs = {
            "token_ids": np.pad(tokens, padding),
            "padding_mask": np.pad(mask, padding),
        }
        logits = array(model(inputs)["logits"])
    else:
        outputs = array(model(tokens))
        logits = np.log(outputs) if np.allclose(outputs.sum(-1), 1) else outputs
    assert_scored_by(lambda row, ids: logits[row], result, PROMPTS)


@pytest.mark.filterwarnings("ignore:You are explicitly setting `padding_mask`")
@pytest.mark.parametrize(
    "build",
    [sequential, tied_with_sines, with_a_mask_and_a_fixed_length, nested_with_a_pad_id],
)
def test_the_cache_changes_no_probability(build, hub):
    model = randomized(build(hub))
    assert isinstance(adapter_for(model), FastAdapter)
    assert_as_uncached(model, "random", run_eagerly=True)


def test_compiled_beams_each_hide_their_own_zeros(hub):
    sampler = ks.BeamSampler(3, logit_bias={0: 1.0}, no_repeat_ngram_size=2)
    assert_as_uncached(randomized(sequential(hub)), sampler, jit_compile=False)


def test_the_table_of_positions_is_the_context(hub):
    wrapped = generator(around(hub), run_eagerly=True)
    assert len(wrapped.generate([1] * 38)) == 40


def test_anything_that_may_mix_tokens_otherwise_goes_without(hub):
    class Twice(hub.TransformerDecoder):
        def call(self, decoder_sequence, encoder_sequence=None):
            return 2 * super().call(decoder_sequence, encoder_sequence)

    mixing = [
        layers.Conv1D(8, 3, padding="causal"),
        layers.Lambda(lambda x: keras.ops.cumsum(x, 1), output_shape=(None, 8)),
        lambda x: keras.ops.cumsum(x, 1),
        Twice(12, 2),
    ]
    models = [around(hub, between) for between in mixing]
    for model in models:
        assert not isinstance(adapter_for(model), FastAdapter)
    over_time = around(hub, layers.Softmax(axis=1))
    for model in (over_time, around(hub, use_causal_mask=False)):
        with pytest.raises(ValueError, match="must be causal"):
            adapter_for(model)
    assert_as_uncached(randomized(models[0]), "random", run_eagerly=True)


@pytest.mark.slow
def test_training_reaches_the_cached_pass(hub):
    wrapped = generator(around(hub))
    cycle = np.int32([np.arange(17) % 8] * 480)
    wrapped.generate([0], 9)
    wrapped.compile(keras.optimizers.Adam(0.03), sampler="greedy")
    wrapped.fit(cycle[:, :-1], cycle[:, 1:], batch_size=8, verbose=0)
    assert wrapped.generate([0], 16) == cycle[0, :16].tolist()

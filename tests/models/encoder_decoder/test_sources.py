"""The forms that a source may have, and the errors for those that it may not."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_samplers as ks
from tests.support import encoder_decoders as toys
from tests.support.encoder_decoders import CLIPS, END, IMAGES, SOURCES, START, ByHand
from tests.support.models import FEW_STEPS, generator, shared_generator, shared_model

WORDS = ["[start]", "[end]", *"abcdefgh"]  # From id 2 on.


def vectorizer(words=WORDS, length=None):
    return layers.TextVectorization(
        standardize=None, vocabulary=words, output_sequence_length=length
    )


def text_of(ids):
    words = ["", "[UNK]", "", "", *WORDS[2:]]
    return " ".join(filter(None, (words[i] for i in ids)))


def adder(source, to_step):
    """A fake model, whose next token is the last one plus `to_step(source)`."""
    target = keras.Input((None,), dtype="int32")
    step = ops.cast(to_step(source), "int32")
    logits = 20 * ops.one_hot((target + step) % toys.VOCAB, toys.VOCAB)
    return keras.Model([source, target], logits)


@pytest.fixture(scope="module")
def counter():
    """It counts up from the start token, in steps of its image's first pixel."""
    model = adder(keras.Input((2, 3)), lambda image: image[:, 0, :1])
    net = ks.EncoderDecoder(model, start_token_id=START, end_token_id=8)
    return generator(net, **FEW_STEPS)


def test_the_rank_tells_one_source_from_a_batch(counter):
    two, three = np.full((2, 3), 2.0), np.full((2, 3), 3.0)
    both = [[4, 6, 8], [5, 8]]
    for single in (two, two.tolist(), two.astype("uint8"), ops.convert_to_tensor(two)):
        assert counter.generate(single) == both[0]
    stacked = np.stack([two, three])
    for batch in (stacked, [two, three], (two, three.tolist()), stacked.tolist()):
        assert counter.generate(batch) == both
    assert counter.generate(two[None]) == both[:1]
    assert counter.generate([]) == counter.generate(stacked[:0]) == []


def test_a_dataset_of_floats_may_be_batched_or_not(counter):
    tf = pytest.importorskip("tensorflow")
    dataset = tf.data.Dataset.from_tensor_slices(
        [np.full((2, 3), x) for x in (2.0, 3.0, 6.0)]
    )
    for source in (dataset, dataset.batch(2)):
        assert counter.generate(source) == [[4, 6, 8], [5, 8], [8]]


def test_decode_keeps_the_start_token_as_its_prompt(counter):
    image = np.full((2, 3), 3.0)
    result = counter.decode(image, max_length=4)
    assert ops.convert_to_numpy(result.token_ids)[0, 0, :3].tolist() == [START, 5, 8]
    answer = counter.generate(image, details=True)
    assert (answer.token_ids, answer.text, answer.prompt_length) == ([5, 8], None, 0)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (
            np.ones((3, 2)),
            ValueError,
            r"shape \(2, 3\).*source 0 has the shape \(3, 2\)",
        ),
        (np.ones(6), ValueError, r"source 0 has the shape \(6,\)"),
        (np.ones((1, 1, 2, 3)), ValueError, r"source 0 has the shape \(1, 1, 2, 3\)"),
        ([np.ones((2, 3)), np.ones((1, 3))], ValueError, r"source 1 has the shape"),
        ([np.ones((2, 3)), np.full((2, 3), np.nan)], ValueError, "source 1 has nan"),
        (np.full((2, 3), 1e300), ValueError, "finite numbers"),
        (np.ones((2, 3), complex), TypeError, "an array of numbers"),
        ([[1.0, 2.0, 3.0], [1.0]], ValueError, "an array of numbers"),
        ("cat.png", TypeError, "the model reads floats.*cat.png"),
        ({"image": np.ones((2, 3))}, TypeError, "the model reads floats"),
        (None, TypeError, "the model reads floats"),
    ],
)
def test_a_bad_source_of_floats(counter, source, error, message):
    with pytest.raises(error, match=message):
        counter.generate(source)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ([1] * 41, ValueError, "longer than the model's limit, 40 tokens.*has 41"),
        ([[4], [5, 20]], ValueError, "from 0 to 19.*id=20 in source 1"),
        ([[4], []], ValueError, "source 1 is empty"),
        ([[4], [0, 0]], ValueError, "source 1 has only zeros"),
        ([0.5, 1.5], TypeError, "a text, token ids"),
        ("hello", TypeError, "no tokenizer"),
        ({"encoder_inputs": [[4]]}, TypeError, "a text, token ids"),
    ],
)
def test_a_bad_source_of_ids(source, error, message):
    with pytest.raises(error, match=message):
        shared_generator(toys.custom_layers, **FEW_STEPS).generate(source)


def test_the_longest_source_and_a_padded_one():
    translator = shared_generator(toys.custom_layers, **FEW_STEPS)
    longest = [*range(1, 20), *range(1, 20), 4, 5]
    answers = translator.generate([longest, [19, 4, 0, 0]], max_new_tokens=4)
    net = translator.model
    assert answers == [ByHand(net, x).greedy(4) for x in (longest, [19, 4])]


@pytest.mark.turns(2)
def test_a_clip_that_the_encoder_cannot_read():
    listener = shared_generator(toys.listener, **FEW_STEPS)
    with pytest.raises(ValueError, match=r"cannot read.*shape \(1, 4\)"):
        listener.generate(CLIPS[0][:1])


def test_floats_beyond_a_table_of_positions_are_refused():
    class Positions(keras.Layer):
        def __init__(self):
            super().__init__()
            self.table = layers.Embedding(10, 1)

        def call(self, x):
            return 0 * self.table(ops.arange(ops.shape(x)[1])) + x

        def compute_output_shape(self, shape):
            self.table.build()
            return shape

    source = keras.Input((None, 1))
    model = adder(source, lambda x: x[:, 0])
    summary = ops.mean(Positions()(source), axis=1, keepdims=True)
    model = keras.Model(model.input, model.output + summary)
    listener = generator(ks.EncoderDecoder(model, start_token_id=START), **FEW_STEPS)
    assert listener.generate(np.ones((10, 1)), max_new_tokens=2) == [3, 4]
    with pytest.raises(ValueError, match=r"table of positions.*shape \(11, 1\)"):
        listener.generate(np.ones((11, 1)))


def test_a_waveform_is_not_taken_for_ids():
    model = adder(keras.Input((None,)), lambda x: 4 * x[:, :1])
    listener = generator(ks.EncoderDecoder(model, start_token_id=START), **FEW_STEPS)
    answers = listener.generate([np.full(3, 0.25), np.full(5, 0.5)], max_new_tokens=2)
    assert answers == [[3, 4], [4, 6]]


def test_a_path_that_opens_only_in_training_counts_as_reading_padding():
    gate = layers.Dense(1, kernel_initializer="zeros")

    def step(source):
        ones = ops.ones_like(source, dtype="float32")
        return ops.cast(source[:, :1], "float32") + gate(
            ops.sum(ones, 1, keepdims=True)
        )

    model = adder(keras.Input((None,), dtype="int32"), step)
    counter = generator(ks.EncoderDecoder(model, start_token_id=START), **FEW_STEPS)
    assert counter.generate([[1], [1, 1]], max_new_tokens=1) == [[3], [3]]
    gate.kernel.assign([[1.0]])
    assert counter.generate([[1], [1, 1]], max_new_tokens=1) == [[4], [5]]


@pytest.fixture(scope="module")
def translator():
    english = vectorizer(list("zyxwvutsrq"), length=4)
    model = shared_model(toys.custom_layers).model
    net = ks.EncoderDecoder(
        model, start_token_id=START, end_token_id=END, source_tokenizer=english
    )
    return generator(net, tokenizer=vectorizer(), **FEW_STEPS)


def test_text_goes_through_both_tokenizers(translator):
    texts = ["x w", "q z y v"]  # The second just fits the tokenizer's length.
    ids = [[4, 5], [11, 2, 3, 6]]
    assert translator.tokenize(texts) == ids
    expected = [ByHand(translator.model, x).greedy(5) for x in ids]
    assert translator.generate(ids, max_new_tokens=5) == expected
    assert translator.generate(texts, max_new_tokens=5) == list(map(text_of, expected))
    assert "".join(translator.stream("x w", max_new_tokens=5)) == text_of(expected[0])
    assert translator.detokenize([START, 4, 5, END]) == "a b"
    with pytest.raises(ValueError, match=r"would be cut.*5 tokens"):
        translator.generate("q z y v x")


def test_a_text_is_scored_with_its_end_token(translator):
    scores = translator.score("x w", ["a b", "[start] a b [end]"])
    np.testing.assert_allclose(scores, translator.score([4, 5], [4, 5, END]), rtol=1e-5)


def test_a_constraint_picks_the_likeliest_choice(translator):
    choices = ["a b", "c", "h g"]
    sampler = ks.BeamSampler(3, length_penalty=0.0)
    answer = translator.generate("x w", sampler=sampler, constraint=ks.Choice(choices))
    first_words = translator.score([4, 5], [[4, 5], [6], [11, 10]])
    assert answer == choices[first_words.argmax()]


@pytest.mark.turns(2)
def test_a_model_that_reads_padding_gets_its_tokenizers():
    net = shared_model(toys.unmasked_hub_layers)
    padded = generator(net, tokenizer=vectorizer(length=6), **FEW_STEPS)
    expected = ByHand(net, [4, 5, 0, 0, 0, 0])
    answer = padded.generate("a b", max_new_tokens=4, details=True)
    assert answer.token_ids == expected.greedy(4)
    first = expected.logits([START]).max()
    assert answer.token_log_probs[0] == pytest.approx(first, abs=1e-4)
    assert abs(first - ByHand(net, [4, 5]).logits([START]).max()) > 0.01


def test_floats_are_answered_with_text_if_there_is_a_tokenizer():
    net = shared_model(toys.captioner)
    captioner = generator(net, tokenizer=vectorizer(), **FEW_STEPS)
    expected = text_of(ByHand(net, IMAGES[0]).greedy(4))
    assert captioner.generate(IMAGES[0], max_new_tokens=4) == expected
    with pytest.raises(TypeError, match="source is floats"):
        captioner.tokenize(IMAGES[0])


def test_members_must_take_the_same_sources():
    nets = [shared_model(toys.custom_layers), shared_model(toys.captioner)]
    with pytest.raises(ValueError, match=r"same sources.*takes_ids=\[True, False\]"):
        ks.Generator.ensemble(nets)


def test_a_prompt_cache_is_ignored_with_a_warning():
    translator = shared_generator(toys.custom_layers, **FEW_STEPS)
    with pytest.warns(UserWarning, match="`PromptCache` is ignored"):
        answer = translator.generate(
            SOURCES[0], max_new_tokens=2, cache=ks.PromptCache()
        )
    assert answer == ByHand(translator.model, SOURCES[0]).greedy(2)

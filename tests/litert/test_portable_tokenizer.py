"""A tokenizer that is not a checkpoint's is converted, so that a file can hold it."""

import json
import re
import string

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_samplers.litert.export.portable_tokenizer import for_sources, to_stored
from keras_samplers.litert.runtime.tokenizer import from_stored
from keras_samplers.models.adapters.choice import tokenizer_for
from tests.support import checkpoints
from tests.support.models import Letters
from tests.support.tokenizer_kinds import (
    keras_hub_bpe,
    sentence_piece,
    text_vectorization,
    tokenizers_library,
)

hub = pytest.mark.hub


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(keras_hub_bpe, marks=hub),
        pytest.param(sentence_piece, marks=hub),
        text_vectorization,
        pytest.param(tokenizers_library, marks=hub),
    ],
)
def test_the_stored_copy_gives_the_same_ids_and_texts(build):
    original = build()
    stored = to_stored(original, checkpoint=None, seq2seq=False, vocab_size=260)
    copy = from_stored(json.loads(json.dumps(stored)), seq2seq=False)
    rng = np.random.default_rng(1)
    texts = ["The " + checkpoints.random_text(rng) for _ in range(50)]
    ids = original.encode(texts).token_ids.tolist()
    assert copy.encode(texts).token_ids.tolist() == ids
    assert copy.decode(ids) == original.decode(ids)


def test_a_tokenizer_that_cannot_be_stored_is_named():
    tokenizer = tokenizer_for(None, Letters())
    with pytest.warns(UserWarning, match="take only ids.*tokenizer=Letters"):
        stored = to_stored(tokenizer, checkpoint=None, seq2seq=False, vocab_size=16)
    assert stored is None


def test_a_fixed_length_may_be_shorter_than_the_texts_that_test_the_copy():
    layer = keras.layers.TextVectorization(vocabulary=["fox"], output_sequence_length=3)
    copy = from_stored(for_sources(tokenizer_for(None, layer), None), seq2seq=False)
    assert copy.encode(["The Fox!"]).rows() == [[1, 2]]


def keeping_brackets(texts):
    """As in Keras's tutorial on translation."""
    stripped = string.punctuation.replace("[", "").replace("]", "") + "¿"
    return tf.strings.regex_replace(
        tf.strings.lower(texts), f"[{re.escape(stripped)}]", ""
    )


def spacing_punctuation(texts):
    texts = tf.strings.regex_replace(tf.strings.lower(texts, "utf-8"), "<br />", " ")
    texts = tf.strings.regex_replace(texts, r"[^\w\s.?¿é\p{Greek}]+", "")
    texts = tf.strings.regex_replace(texts, "([.?¿])", r" \1 ")
    return tf.strings.join(["[start]", tf.strings.strip(texts), "[end]"], " ")


PARTS = [
    *("the", "The", "fox", "FOX", "café", "CAFÉ", "cafe\u0301", "Straße", "ΟΔΟΣ", "es"),
    *("[start]", "[end]", "<br />", "[UNK]", "狐", "…", "\u00a0", "\u200d", "\ufe0f"),
    *"     \t\n.?¿!'-[",
]


def assert_reads_alike(layer):
    original = tokenizer_for(None, layer)
    copy = from_stored(for_sources(original, None), seq2seq=False)
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(PARTS, 8)) for _ in range(100)]
    expected = original.encode(texts).rows()
    assert len({token for row in expected for token in row}) > 5
    assert copy.encode(texts).rows() == expected
    assert copy.decode(expected) == original.decode(expected)


@pytest.mark.turns(2)
@pytest.mark.parametrize("standardize", [keeping_brackets, spacing_punctuation])
def test_a_standardizing_function_is_translated(standardize):
    words = ["the", "fox", "café", "οδος", "es", "[start]", "[end]", ".", "¿", "["]
    assert_reads_alike(
        keras.layers.TextVectorization(standardize=standardize, vocabulary=words)
    )


@pytest.mark.parametrize(
    ("standardize", "cause"),
    [
        (lambda x: tf.strings.regex_replace(x, "colou?r", "hue"), "replaces 'colou"),
        (lambda x: tf.strings.substr(x, 0, 500), "the op Substr"),
    ],
)
def test_a_function_that_probes_would_pass_is_still_refused(standardize, cause):
    layer = keras.layers.TextVectorization(standardize=standardize, vocabulary=["hue"])
    with pytest.warns(UserWarning, match=f"no source tokenizer.*{cause}"):
        assert for_sources(tokenizer_for(None, layer), None) is None


@hub
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lowercase": True, "split_on_cjk": False},
        {"lowercase": True, "strip_accents": True},
        {"special_tokens": ["[start]"], "special_tokens_in_strings": True},
    ],
)
def test_word_piece(options):
    from keras_hub.tokenizers import WordPieceTokenizer

    words = ["the", "fox", "cafe", "café", "strasse", "οδοσ", "es", "狐", *".?[]'"]
    pieces = ["[PAD]", "[UNK]", "[start]", *words, *(f"##{word}" for word in words)]
    assert_reads_alike(WordPieceTokenizer(pieces, **options))

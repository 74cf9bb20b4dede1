"""A tokenizer that is not a checkpoint's is converted, so that a file can hold it."""

import json

import numpy as np
import pytest

from keras_samplers.litert.export.portable_tokenizer import to_stored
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

"""With every kind of tokenizer, a token keeps its space and its bytes."""

import json

import pytest

from keras_samplers.litert.export.portable_tokenizer import to_stored
from keras_samplers.litert.runtime.tokenizer import from_stored
from keras_samplers.models.adapters.choice import tokenizer_for
from keras_samplers.text import token_bytes
from tests.support import checkpoints, tokenizer_kinds

pytestmark = pytest.mark.hub


def stored(build):
    """A function that gives the tokenizer as an exported file holds it."""
    return lambda: from_stored(to_stored(build(), None, False, 260), seq2seq=False)


def sentence_piece_library():
    return tokenizer_for(None, stored(tokenizer_kinds.sentence_piece)().wrapped)


WITH_BYTES = {
    "KerasHub's BPE": tokenizer_kinds.keras_hub_bpe,
    "KerasHub's SentencePiece": tokenizer_kinds.sentence_piece,
    "a file's SentencePiece": stored(tokenizer_kinds.sentence_piece),
    "the library sentencepiece": sentence_piece_library,
    "the library tokenizers": tokenizer_kinds.tokenizers_library,
    "a file's tokenizer.json": stored(tokenizer_kinds.tokenizers_library),
}


@pytest.fixture(params=WITH_BYTES, scope="module")
def tokenizer(request):
    return WITH_BYTES[request.param]()


def test_a_cut_character_is_one_replacement(tokenizer):
    ids = tokenizer.encode_parts(["the鯨鯨🦊"])
    texts = tokenizer.decode([ids[:-3], ids[:-2], ids[:-1], ids])
    assert texts == ["the鯨鯨\ufffd"] * 3 + ["the鯨鯨🦊"]


def test_a_label_has_its_space_and_its_bytes(tokenizer):
    ids = tokenizer.encode_parts(["the the鯨"])
    labels = token_bytes.labels(tokenizer, ids, vocab_size=300)
    assert "".join(labels[token] for token in ids).endswith(r"the the\xe9\xaf\xa8")


def test_a_label_shows_what_decoding_hides():
    peer = checkpoints.tokenizer("unigram")
    definition = json.loads(peer.to_str())
    definition["model"]["vocab"].append(["▁.", -1.0])
    files = {
        "tokenizer.json": json.dumps(definition),
        "tokenizer_config.json": '{"clean_up_tokenization_spaces": true}',
    }
    spaced_stop = peer.get_vocab_size()
    ids = [2, spaced_stop, spaced_stop + 1]
    labels = token_bytes.labels(from_stored(files, False), ids, checkpoints.VOCAB)
    assert list(labels.values()) == ["</s>", " .", ""]

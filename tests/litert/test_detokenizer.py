"""The ops with which a file makes text, run eagerly beside Python's own strings."""

import codecs
import itertools
import os

import numpy as np
import pytest

from keras_samplers.litert.export import byte_rows, detokenizer, text_output
from keras_samplers.litert.export.byte_rows import ByteRows
from keras_samplers.models.adapters.choice import tokenizer_for
from keras_samplers.text.chat.options import ChatOptions
from keras_samplers.text.incremental import SPACED_PUNCTUATION
from tests.support import checkpoints, tokenizer_kinds
from tests.support.models import llama_checkpoint, shared_generator

# The bytes on both sides of each limit in UTF-8's rules.
EDGES = bytes.fromhex("00 7f 80 8f 90 9f a0 bf c1 c2 df e0 e1 ed ef f0 f1 f4 f5")


def rows_of(texts):
    lengths = np.int32([[len(text)] for text in texts])
    return ByteRows(np.int32([[*x.ljust(32, b"\0")] for x in texts]), lengths)


def texts_of(rows):
    values, lengths = map(np.asarray, rows)
    assert not values[np.arange(values.shape[1]) >= lengths].any()
    return [
        bytes(x[:n].tolist()).decode() for x, (n,) in zip(values, lengths, strict=True)
    ]


def test_any_four_bytes_are_decoded_as_python_does():
    texts = [bytes(x) for n in range(5) for x in itertools.product(EDGES, repeat=n)]
    rows = rows_of(texts)
    rows = rows._replace(values=rows.values[:, :5])
    whole = texts_of(byte_rows.as_valid_utf8(rows, np.array([[False]])))
    assert whole == [text.decode(errors="replace") for text in texts]
    # Python holds back the first two bytes of a surrogate, though they have no future.
    texts = [x for x in texts[::7] if x[-2:] not in (b"\xed\xa0", b"\xed\xbf")]
    so_far = texts_of(byte_rows.as_valid_utf8(rows_of(texts), np.array([[True]])))
    assert so_far == [codecs.utf_8_decode(text, "replace")[0] for text in texts]


def test_spaces_are_cleaned_up_as_transformers_does():
    rng = np.random.default_rng(0)
    parts = [
        " ",
        " ",
        " '",
        "'",
        ".",
        ",",
        "?",
        "!",
        " n",
        "t",
        "s",
        "m",
        "ve",
        "re",
        "é",
    ]
    texts = ["".join(rng.choice(parts, rng.integers(12))) for _ in range(5000)]
    texts += [" '" * n + " s" for n in range(8)]
    expected = texts
    for spaced, joined in SPACED_PUNCTUATION.items():
        expected = [text.replace(spaced, joined) for text in expected]

    def cleaned(texts, applies, may_go_on):
        rows = rows_of([text.encode() for text in texts])
        flags = np.array([[applies]]), np.array([[may_go_on]])
        return texts_of(byte_rows.cleaned_up(rows, *flags))

    assert cleaned(texts, True, False) == expected
    assert cleaned(texts, False, True) == texts
    for end in (-1, -2, -4):  # What a stream has shown, it never takes back.
        so_far = cleaned([text[:end] for text in texts], True, True)
        assert all(map(str.startswith, expected, so_far))


def test_a_common_prefix_ends_between_characters():
    texts = [
        "".join(x) for x in itertools.product(["", "\0", "\ufffd", "\uff0c"], repeat=2)
    ]
    wholes, prompts = zip(*itertools.product(texts, repeat=2), strict=True)
    rows = (rows_of([text.encode() for text in x]) for x in (wholes, prompts))
    assert texts_of(byte_rows.without_common_prefix(*rows)) == [
        whole.removeprefix(os.path.commonprefix([whole, prompt]))  # noqa: RUF071
        for whole, prompt in zip(wholes, prompts, strict=True)
    ]


@pytest.mark.hub
@pytest.mark.parametrize(
    "kind",
    [
        *("bytes", "pieces", "unigram"),
        *(
            "keras_hub_bpe",
            "sentence_piece",
            "text_vectorization",
            "tokenizers_library",
        ),
    ],
)
def test_each_kind_of_tokenizer_is_learned(kind):
    """`learn` raises unless 512 random sequences get the tokenizer's own texts."""
    if hasattr(tokenizer_kinds, kind):
        tokenizer = getattr(tokenizer_kinds, kind)()
    else:
        tokenizer = shared_generator(llama_checkpoint, kind)._pipeline().tokenizer
    _, cleans_up = detokenizer.learn(tokenizer, checkpoints.VOCAB)
    assert cleans_up == (kind == "unigram")


class Words:
    def __init__(self, words, finish=str):
        self.words = words
        self.finish = finish

    def encode(self, text):
        return [self.words.index(word) for word in text.split()]

    def decode(self, ids):
        return self.finish(" ".join(self.words[i] for i in ids))


def test_words_without_a_latin_letter_keep_their_spaces():
    spelling, _ = detokenizer.learn(tokenizer_for(None, Words(["鯨", "狐"])), 2)
    assert spelling.mid_text == [" 鯨".encode(), " 狐".encode()]


def test_a_tokenizer_that_rewrites_its_text_is_refused():
    words = Words(["a", "fox", "egg"], lambda text: text.replace("a egg", "an egg"))
    with pytest.raises(
        ValueError, match=r"`text_output` needs.*n egg.*tokenizer=Words"
    ):
        detokenizer.learn(tokenizer_for(None, words), 3)


@pytest.mark.hub
@pytest.mark.parametrize("kind", ["sentence_piece", "tokenizers_library"])
def test_a_hidden_special_token_does_not_break_a_character(kind):
    tokenizer = getattr(tokenizer_kinds, kind)()
    first, second, stray = (tokenizer._token_id(f"<0x{x}>") for x in ("C3", "A9", "FF"))
    start = tokenizer.special_tokens["<s>"]
    assert tokenizer.decode([[first, start, second, stray]]) == ["é\ufffd"]


@pytest.mark.hub
def test_a_new_turn_is_known_after_each_kind_of_message():
    live = shared_generator(llama_checkpoint, "pieces")
    template = "{% for m in messages %}{{ m.content }}<s>{{ m.role }}{% endfor %}"
    tokenizer = live._pipeline().tokenizer
    openings, _ = text_output._new_turns(tokenizer, ChatOptions(template), 320)
    assert {tokenizer.decode([list(x)])[0] for x in openings} == {
        "user",
        "system",
        "tool",
    }

"""Which tokens `score` takes for a continuation's."""

import json

import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.litert.runtime.tokenizer import from_stored
from keras_samplers.text import score_inputs
from keras_samplers.text.chat.options import ChatOptions
from keras_samplers.text.model_facts import ModelFacts
from tests.support import checkpoints, tokenizer_kinds
from tests.support.models import pretrained

pytestmark = pytest.mark.hub

CHAT = [{"role": "user", "content": "a"}]
PIECES = ["<unk>", "<s>", "</s>", "▁", "\n", *"abesy:?", "▁a", "▁b", "yes", "▁yes"]
PIECES += ["ab", "▁ab", "es", "?\n"]


def pieces(style="metaspace", seq2seq=False):
    """A checkpoint's tokenizer of `PIECES`, which puts a space before a text."""
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

    built = Tokenizer(models.Unigram([(x, -1.0) for x in PIECES], 0, False))
    built.add_special_tokens(PIECES[:3])
    built.decoder = decoders.Metaspace()
    if style == "metaspace":
        built.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    else:  # Llama 2's older form, which adds the space even before another one.
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        built.normalizer = normalizers.Sequence(steps)
    definition = json.loads(built.to_str())
    if seq2seq:
        with_end = checkpoints.tokenizer("unigram").to_str()
        definition["post_processor"] = json.loads(with_end)["post_processor"]
    files = {
        "tokenizer.json": json.dumps(definition),
        "config.json": '{"bos_token_id": 1, "eos_token_id": 2}',
    }
    return from_stored(files, seq2seq)


def read(tokenizer, prompt, continuation, template=None, seq2seq=False):
    """The ids of one pair's prompt, and those of its continuation."""
    facts = ModelFacts()
    facts.vocab_size = 1000
    facts.seq2seq = seq2seq
    pairs = score_inputs.read(
        prompt, continuation, facts, tokenizer, ChatOptions(template)
    )
    (ids,) = pairs.sequences.rows()
    return ids[: pairs.starts[0]], ids[pairs.starts[0] :]


def spelled(pair):
    return " | ".join(" ".join(PIECES[token] for token in ids) for ids in pair)


styles = pytest.mark.parametrize("style", ["metaspace", "prepend"])


@styles
@pytest.mark.parametrize(
    ("prompt", "continuation", "expected"),
    [
        ("a", " yes", "▁a | ▁yes"),
        ("a ", "yes", "▁a | ▁yes"),
        ("a  ", "yes", "▁a | ▁ ▁yes"),
        ("a\n", "yes", "▁a | \n yes"),
        ("a", " ", "▁a | ▁"),
        ("a?\n", "yes", "▁a ?\n | yes"),  # The prompt's last token holds the newline.
        ("a ", "", "▁a ▁ | "),
        ("", "yes", "<s> | ▁yes"),
        ("\n", "yes", "<s> | ▁ \n yes"),
        ([PIECES.index("▁a")], "yes", "▁a | yes"),
        ([PIECES.index("▁a")], " yes", "▁a | ▁yes"),
        ([1], "yes", "<s> | ▁yes"),
    ],
)
def test_a_continuation_has_the_tokens_of_its_place(
    style, prompt, continuation, expected
):
    assert spelled(read(pieces(style), prompt, continuation)) == expected


@styles
@pytest.mark.parametrize(
    ("prompt", "continuation", "expected"),
    [
        ("a", "b", "▁a | b"),
        ("a y", "es a", "▁a ▁ y | es ▁a"),
        ("a", "b</s>", "▁a | b </s>"),
        ("a?", "\nyes", "▁a ? | \n yes"),
    ],
)
def test_a_token_that_spans_the_two_is_cut(style, prompt, continuation, expected):
    with pytest.warns(UserWarning, match="a token spans the prompt's end"):
        assert spelled(read(pieces(style), prompt, continuation)) == expected


def template(prompt_end, gap=""):
    """Writes `prompt_end` after the user's text, and `gap` before a reply."""
    return (
        "{% for m in messages %}{% if m.role == 'user' %}"
        f"{{{{ m.content + {prompt_end!r} }}}}"
        f"{{% else %}}{{{{ {gap!r} + m.content }}}}</s>{{% endif %}}{{% endfor %}}"
    )


@styles
@pytest.mark.parametrize(
    ("source", "reply", "expected"),
    [
        (template(":\n"), "yes", "▁a : \n | yes"),
        (template(":\n"), " yes", "▁a : \n | ▁yes"),
        (template(": "), "yes", "▁a : | ▁yes"),
        (template(":"), "yes", "▁a : | yes"),
        (template(":", gap=" "), "yes", "▁a : | ▁yes"),
        (template(":", gap=" "), " yes", "▁a : | ▁yes"),
        (template(":", gap="b "), "yes", "▁a : | yes"),
        (template(":", gap=" "), "", "▁a : | "),
    ],
)
def test_a_reply_has_its_tokens_in_the_rendered_conversation(
    style, source, reply, expected
):
    assert spelled(read(pieces(style), CHAT, reply, source)) == expected


@pytest.mark.parametrize(
    ("prompt", "target", "expected"),
    [
        ("a ", "yes", "<s> | ▁yes </s>"),
        ("a", "", "<s> | </s>"),
        ({"encoder_text": "a", "decoder_text": "b "}, "yes", "<s> ▁b | ▁yes </s>"),
        ({"encoder_text": "a", "decoder_text": "b"}, " yes", "<s> ▁b | ▁yes </s>"),
        ({"encoder_text": "a", "decoder_text": "b"}, "yes", "<s> ▁b | yes </s>"),
    ],
)
def test_a_target_continues_only_the_decoders_text(prompt, target, expected):
    pair = read(pieces(seq2seq=True), prompt, target, seq2seq=True)
    assert spelled(pair) == expected


@pytest.mark.filterwarnings("ignore:In the pairs")
@pytest.mark.parametrize(
    "build", [tokenizer_kinds.keras_hub_bpe, tokenizer_kinds.sentence_piece]
)
def test_wherever_a_text_is_split_the_scored_tokens_spell_its_end(build):
    tokenizer = build()
    text = "the then 鯨."
    for end in range(1, len(text)):
        prompt_ids, ids = read(tokenizer, text[:end], text[end:])
        texts = tokenizer.decode([prompt_ids, prompt_ids + ids])
        assert texts == [text[:end].rstrip(), text]
    prompt_ids, ids = read(tokenizer, CHAT, "the", template(":"))
    assert tokenizer.decode([prompt_ids, prompt_ids + ids]) == ["a:", "a:the"]


def test_a_continuation_that_the_tokenizer_drops_is_refused():
    words = tokenizer_kinds.text_vectorization()
    assert read(words, "the ", "fox!") == ([2], [3])
    for prompt in ("the", [2]):
        with pytest.raises(ValueError, match=r"drops all of a continuation.*'!' in"):
            read(words, prompt, "!")


@pytest.mark.slow
def test_distilgpt2_gives_the_scores_of_transformers():
    model = ks.Generator(pretrained())
    scores = model.score("The capital of France is ", ["Paris", "banana"])
    np.testing.assert_allclose(scores, [-5.89, -14.26], atol=0.01)

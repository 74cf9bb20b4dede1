"""Whatever the tokens, a stream joins to the text, and the prompt begins it."""

import numpy as np
import pytest

import keras_samplers as ks
from tests.support.checkpoints import SPECIAL, VOCAB, random_text, saying, tokenizer
from tests.support.models import (
    LETTERS,
    Letters,
    alphabet,
    generator,
    llama_checkpoint,
    shared_generator,
    table_model,
)


def said(model, prompt, ids, **arguments):
    """The text of the answer `ids`. Its stream and the unstripped text must agree."""
    call = saying(ids) | arguments
    answer = model.generate(prompt, strip_prompt=True, **call)
    assert "".join(model.stream(prompt, strip_prompt=True, **call)) == answer
    assert model.generate(prompt, **call) == prompt + answer
    return answer


@pytest.mark.hub
@pytest.mark.parametrize("kind", ["bytes", "pieces", "unigram"])
@pytest.mark.slow
@pytest.mark.turns(3)
def test_random_text_and_random_tokens(kind):
    rng = np.random.default_rng(0)
    peer = tokenizer(kind)
    model = shared_generator(llama_checkpoint, kind)
    prompts = [random_text(rng) for _ in range(40)]
    assert model.tokenize(prompts) == [peer.encode(text).ids for text in prompts]
    # Each row continues with its own text, into which a few random ids have fallen.
    ids = np.array(
        [np.resize(peer.encode(random_text(rng, 30)).ids, 40) for _ in prompts]
    )
    ids = np.where(
        rng.random(ids.shape) < 0.05, rng.integers(VOCAB, size=ids.shape), ids
    )
    sampler = ks.GreedySampler(
        processors=[ByPrompt(model.tokenize(prompts), ids)], run_eagerly=True
    )
    call = {
        "sampler": sampler,
        "max_new_tokens": rng.integers(40, size=40),
        "batch_size": 40,
        "stop_token_ids": None,
    }
    for stop in (None, ["n 鯨", "\n\nthe"]):
        whole = model.generate(prompts, stop_strings=stop, **call)
        answers = model.generate(prompts, stop_strings=stop, strip_prompt=True, **call)
        pieces = list(model.stream(prompts, stop_strings=stop, **call))
        assert whole == [x + y for x, y in zip(prompts, answers, strict=True)]
        assert [*map("".join, zip(*pieces, strict=True))] == whole
        assert len(pieces) > 20
    if kind != "unigram":
        assert model.detokenize(ids) == [spelled(peer, x, kind) for x in ids.tolist()]


def spelled(peer, ids, kind):
    """The peer's text. With byte fallback, that of Python's decoder of UTF-8."""
    if kind == "bytes":
        return peer.decode(ids)
    pieces = [peer.id_to_token(token) for token in ids if token >= len(SPECIAL)]
    data = b"".join(
        bytes.fromhex(x[3:5]) if x.startswith("<0x") else x.replace("▁", " ").encode()
        for x in filter(None, pieces)
    )
    return data.decode(errors="replace").removeprefix(" ")


class ByPrompt(ks.LogitsProcessor):
    """Continues each of `prompts` with its row of `ids`. It runs only eagerly."""

    def __init__(self, prompts, ids):
        self.ids = dict(zip(map(tuple, prompts), ids, strict=True))

    def __call__(self, logits, context):
        tokens, seen, new = map(np.asarray, context)
        scripted = np.zeros(logits.shape, "float32")
        for row in range(len(scripted)):
            prompt = tuple(tokens[row][seen[row] & ~new[row]].tolist())
            scripted[row, self.ids.get(prompt, [0] * 99)[new[row].sum()]] = 1
        return scripted


@pytest.mark.hub
def test_an_answer_keeps_its_leading_space_and_a_reply_does_not():
    model = shared_generator(llama_checkpoint, "pieces")
    ids = model.tokenize("ran home")[1:]
    assert said(model, "the fox", ids) == " ran home"
    assert (
        model.generate([{"role": "user", "content": "a"}], **saying(ids)) == "ran home"
    )


@pytest.mark.hub
@pytest.mark.parametrize(
    ("prompt", "data", "text"),
    [
        ("the", "鯨鯨🦊".encode()[:-3], "鯨鯨\ufffd"),
        ("the", "鯨鯨🦊".encode()[:-1], "鯨鯨\ufffd"),
        ("鯨鯨", "🦊".encode()[:1], "\ufffd"),
        ("鯨", b"\xa8" + "é🦊".encode(), "\ufffdé🦊"),
    ],
)
def test_a_broken_character_spoils_no_other(prompt, data, text):
    model = shared_generator(llama_checkpoint, "pieces")
    ids = [len(SPECIAL) + byte for byte in data]
    assert said(model, prompt, ids) == text
    assert model.generate(prompt, details=True, **saying(ids)).text == text
    assert model.detokenize(model.tokenize(prompt) + ids) == prompt + text


@pytest.mark.hub
def test_characters_that_are_spelled_in_bytes_stream_one_by_one():
    model = shared_generator(llama_checkpoint, "pieces")
    ids = [len(SPECIAL) + byte for byte in "日本語🦊鯨é".encode()]
    pieces = model.stream("鯨", strip_prompt=True, **saying(ids))
    assert list(pieces) == list("日本語🦊鯨é")


@pytest.mark.hub
def test_spaces_are_cleaned_up_where_the_config_says_so():
    model = shared_generator(llama_checkpoint, "unigram")
    assert (
        said(model, "the", model.tokenize("fox . is n't it ?")[:-1])
        == " fox. isn't it?"
    )


@pytest.mark.hub
@pytest.mark.parametrize(
    ("stop", "text"),
    [
        ("<|im_start|>", " fox"),
        ("<|im_start|>user", " fox"),
        ("<|im_start|>x", " foxuser ran"),
        ("im_", " foxuser ran"),
    ],
)
def test_a_stop_string_may_spell_a_special_token(stop, text):
    model = shared_generator(llama_checkpoint, "bytes")
    ids = model.tokenize(" fox<|im_start|>user ran")
    assert said(model, "the", ids, stop_strings=stop) == text


def test_a_tokenizer_may_rewrite_earlier_text():
    class Rewriting(Letters):
        def decode(self, ids):
            return super().decode(ids).replace("cd", "X")

    model = generator(alphabet(), tokenizer=Rewriting())
    pieces = list(model.stream("a"))
    assert "".join(pieces) == model.generate("a") == "abXefghijklmn"
    assert len(pieces) > 5


def test_a_rewrite_that_no_trial_showed_is_reported():
    class Rewriting(Letters):
        def decode(self, ids):
            return super().decode(ids).replace("bcdefg", "X")

    with pytest.warns(UserWarning, match="rewritten text that was already streamed"):
        list(generator(alphabet(), tokenizer=Rewriting()).stream("a"))


def test_an_id_beyond_the_tokenizer_has_no_text():
    model = generator(table_model(np.eye(20)), tokenizer=Letters())
    assert said(model, "a", [3, 17, 4, 19]) == "bc"
    assert model.detokenize([[2, 19], []]) == ["a", ""]


def test_a_stream_decodes_a_bounded_number_of_ids_for_each_token():
    class Counting(Letters):
        total = 0

        def decode(self, ids):
            Counting.total += len(ids)
            return super().decode(ids)

    model = generator(alphabet(), tokenizer=Counting())
    totals = []
    for count in (40, 80, 120):
        Counting.total = 0
        pieces = model.stream(
            "a", max_new_tokens=count, sampler=ks.TopKSampler(banned_token_ids=[1])
        )
        assert set("".join(pieces)) <= set(LETTERS)
        totals.append(Counting.total)
    assert max(np.diff(totals)) <= 40 * 15


def hub_model(family, special):
    """A model of `family` whose KerasHub tokenizer has the `special` tokens."""
    from keras_hub import models

    tokens = [*special, "ab", *"abcdefghijklmnopqrstuvwxyz<|>_"]
    hub_tokenizer = getattr(models, f"{family}Tokenizer")(
        {x: i for i, x in enumerate(tokens)}, ["a b"]
    )
    backbone = getattr(models, f"{family}Backbone")(
        vocabulary_size=64,
        num_layers=1,
        num_query_heads=1,
        num_key_value_heads=1,
        hidden_dim=8,
        intermediate_dim=8,
    )
    preprocessor = getattr(models, f"{family}CausalLMPreprocessor")(hub_tokenizer)
    task = getattr(models, f"{family}CausalLM")(backbone, preprocessor)
    return ks.Generator(task), tokens


LLAMA3 = [
    "<|begin_of_text|>",
    "<|end_of_text|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
]
LLAMA3 += ["<|eot_id|>", "<|eom_id|>"]


@pytest.mark.hub
@pytest.mark.parametrize(
    ("family", "special", "end"),
    [
        ("Qwen", ["<|endoftext|>", "<|im_end|>"], "<|im_end|>"),
        ("Qwen", ["<|endoftext|>", "<|end|>"], "<|end|>"),  # As Phi-3 spells it.
        ("Llama3", LLAMA3, "<|eom_id|>"),
    ],
)
def test_a_keras_hub_model_stops_at_the_end_of_its_turn(family, special, end):
    model, tokens = hub_model(family, special)
    ids = [tokens.index("x"), 63, tokens.index(end), tokens.index("y")]
    assert said(model, "c", ids) == "x"


@pytest.mark.hub
def test_a_keras_hub_model_gets_one_start_token_and_may_get_a_template():
    model, tokens = hub_model("Llama3", LLAMA3)
    assert model.tokenize(["<|begin_of_text|>c", "c"]) == [[0, tokens.index("c")]] * 2
    model.chat_template = "{{ bos_token }}{{ messages[0].content }}<|eot_id|>"
    ids = model.tokenize([{"role": "user", "content": "<|eot_id|>"}])
    assert [tokens[i] for i in ids] == [LLAMA3[0], *"<|eot_id|>", "<|eot_id|>"]

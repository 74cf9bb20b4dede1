"""Whatever the tokens, a stream joins to the text, and the prompt begins it."""

import numpy as np
import pytest

import keras_samplers as ks
from tests.support.checkpoints import VOCAB, random_text, saying, tokenizer, write_llama
from tests.support.models import LETTERS, Letters, alphabet, generator, table_model


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    return {
        kind: ks.Generator.from_preset(write_llama(tmp_path_factory.mktemp(kind), kind))
        for kind in ("bytes", "pieces", "unigram")
    }


def said(made, prompt, ids, **arguments):
    """The stripped answer, which a stream and the whole answer must agree with."""
    call = saying(ids) | arguments
    answer = made.generate(prompt, strip_prompt=True, **call)
    assert "".join(made.stream(prompt, strip_prompt=True, **call)) == answer
    assert made.generate(prompt, **call) == prompt + answer
    return answer


@pytest.mark.hub
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("kind", ["bytes", "pieces", "unigram"])
@pytest.mark.slow
def test_random_text_and_random_tokens(checkpoints, kind):
    rng, own = np.random.default_rng(0), tokenizer(kind)
    made = checkpoints[kind]
    prompts = [random_text(rng) for _ in range(40)]
    assert made.tokenize(prompts) == [own.encode(text).ids for text in prompts]
    # Each row continues with its own text, into which a few random ids have fallen.
    ids = np.array(
        [np.resize(own.encode(random_text(rng, 30)).ids, 40) for _ in prompts]
    )
    ids = np.where(
        rng.random(ids.shape) < 0.05, rng.integers(VOCAB, size=ids.shape), ids
    )
    sampler = ks.GreedySampler(
        processors=[ByPrompt(made.tokenize(prompts), ids)], run_eagerly=True
    )
    call = {
        "sampler": sampler,
        "max_new_tokens": rng.integers(40, size=40),
        "batch_size": 40,
        "stop_token_ids": None,
    }
    for stop in (None, ["n 鯨", "\n\nthe"]):
        whole = made.generate(prompts, stop_strings=stop, **call)
        answers = made.generate(prompts, stop_strings=stop, strip_prompt=True, **call)
        pieces = list(made.stream(prompts, stop_strings=stop, **call))
        assert whole == [x + y for x, y in zip(prompts, answers, strict=True)]
        assert [*map("".join, zip(*pieces, strict=True))] == whole
        assert len(pieces) > 20
    assert kind == "unigram" or made.detokenize(ids) == own.decode_batch(ids.tolist())


class ByPrompt(ks.LogitsProcessor):
    """In eager code, continues the first of `prompts` that a row has with its `ids`."""

    def __init__(self, prompts, ids):
        self.ids = dict(zip(map(tuple, prompts), ids, strict=True))

    def __call__(self, logits, context):
        tokens, seen, new = map(np.asarray, context)
        found = np.zeros(logits.shape, "float32")
        for row, own in enumerate(found):
            prompt = tuple(tokens[row][seen[row] & ~new[row]].tolist())
            own[self.ids.get(prompt, [0] * 99)[new[row].sum()]] = 1
        return found


@pytest.mark.hub
def test_an_answer_keeps_its_leading_space_and_a_reply_does_not(checkpoints):
    made = checkpoints["pieces"]
    ids = made.tokenize("ran home")[1:]
    assert said(made, "the fox", ids) == " ran home"
    assert (
        made.generate([{"role": "user", "content": "a"}], **saying(ids)) == "ran home"
    )


@pytest.mark.hub
def test_a_byte_fallback_character_may_be_cut_by_the_limit(checkpoints):
    made = checkpoints["pieces"]
    ids = made.tokenize("a日本")[1:-1]
    assert said(made, "the", ids) == " " + tokenizer("pieces").decode(ids)


@pytest.mark.hub
def test_spaces_are_cleaned_up_where_the_config_says_so(checkpoints):
    made = checkpoints["unigram"]
    assert (
        said(made, "the", made.tokenize("fox . is n't it ?")[:-1]) == " fox. isn't it?"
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
def test_a_stop_string_may_spell_a_special_token(checkpoints, stop, text):
    made = checkpoints["bytes"]
    ids = made.tokenize(" fox<|im_start|>user ran")
    assert said(made, "the", ids, stop_strings=stop) == text


def test_a_tokenizer_may_rewrite_earlier_text():
    class Rewriting(Letters):
        def decode(self, ids):
            return super().decode(ids).replace("cd", "X")

    made = generator(alphabet(), tokenizer=Rewriting())
    pieces = list(made.stream("a"))
    assert "".join(pieces) == made.generate("a") == "abXefghijklmn"
    assert len(pieces) > 5


def test_a_rewrite_that_no_trial_showed_is_reported():
    class Rewriting(Letters):
        def decode(self, ids):
            return super().decode(ids).replace("bcdefg", "X")

    with pytest.warns(UserWarning, match="rewritten text that was already streamed"):
        list(generator(alphabet(), tokenizer=Rewriting()).stream("a"))


def test_an_id_beyond_the_tokenizer_has_no_text():
    made = generator(table_model(np.eye(20)), tokenizer=Letters())
    assert said(made, "a", [3, 17, 4, 19]) == "bc"
    assert made.detokenize([[2, 19], []]) == ["a", ""]


def test_a_stream_decodes_a_bounded_number_of_ids_for_each_token():
    class Counting(Letters):
        total = 0

        def decode(self, ids):
            Counting.total += len(ids)
            return super().decode(ids)

    made, totals = generator(alphabet(), tokenizer=Counting()), []
    for count in (100, 200, 300):
        Counting.total = 0
        pieces = made.stream(
            "a", max_new_tokens=count, sampler=ks.TopKSampler(banned_token_ids=[1])
        )
        assert set("".join(pieces)) <= set(LETTERS)
        totals.append(Counting.total)
    assert max(np.diff(totals)) <= 100 * 15


def hub_model(family, special):
    """A model of `family` whose KerasHub tokenizer has the `special` tokens."""
    from keras_hub import models

    tokens = [*special, "ab", *"abcdefghijklmnopqrstuvwxyz<|>_"]
    own = getattr(models, f"{family}Tokenizer")(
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
    preprocessor = getattr(models, f"{family}CausalLMPreprocessor")(own)
    return ks.Generator(
        getattr(models, f"{family}CausalLM")(backbone, preprocessor)
    ), tokens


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
    made, tokens = hub_model(family, special)
    x, y = tokens.index("x"), tokens.index("y")
    assert said(made, "c", [x, 63, tokens.index(end), y]) == "x"


@pytest.mark.hub
def test_a_keras_hub_model_gets_one_start_token_and_may_get_a_template():
    made, tokens = hub_model("Llama3", LLAMA3)
    assert made.tokenize(["<|begin_of_text|>c", "c"]) == [[0, tokens.index("c")]] * 2
    made.chat_template = "{{ bos_token }}{{ messages[0].content }}<|eot_id|>"
    ids = made.tokenize([{"role": "user", "content": "<|eot_id|>"}])
    assert [tokens[i] for i in ids] == [LLAMA3[0], *"<|eot_id|>", "<|eot_id|>"]

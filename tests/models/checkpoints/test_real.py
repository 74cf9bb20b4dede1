"""Real checkpoints give the ids and the answers of Transformers, from text."""

import gc

import numpy as np
import pytest

import keras_samplers as ks
from tests.support import array, reference
from tests.support.checkpoints import random_text

pytestmark = [pytest.mark.hub, pytest.mark.slow]
CASES = [case for case in reference("checkpoints")["cases"] if "answer" in case]
SCORES = [case for case in reference("checkpoints")["cases"] if "score" in case]
GPT2 = "distilbert/distilgpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BART = "facebook/bart-large-cnn"  # 1.6 GB
IDS = {
    GPT2: {"a\n\nb": [64, 198, 198, 65], "": [50256]},
    SMOL: {
        "<|im_start|>user\n": [1, 4093, 198],
        "x:\n    return 1": [104, 42, 472, 1003, 216, 33],
    },
}


@pytest.fixture(autouse=True)
def _free_the_weights():
    yield
    gc.collect()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=pytest.mark.by_hand if name == BART else pytest.mark.turns(4)
        )
        for name in dict.fromkeys(case["model"] for case in CASES)
    ],
)
def test_a_checkpoint_answers_as_in_transformers(name):
    from tokenizers import Tokenizer

    model = ks.Generator.from_preset(f"hf://{name}")
    model.compile(sampler="model", jit_compile=False)
    for case in (case for case in CASES if case["model"] == name):
        options = dict(case["options"])
        prompt = case["input"]
        if "num_beams" in options:
            options["sampler"] = ks.BeamSampler(options.pop("num_beams"))
        assert model.tokenize(prompt) == case["prompt_ids"]
        result = model.decode(prompt, strip_prompt=True, **options)
        new_tokens = array(result.token_ids)[0, 0, : array(result.lengths)[0, 0]]
        assert new_tokens.tolist() == case["new_tokens"]
        total = array(result.token_log_probs).sum()
        assert model.score(prompt, new_tokens) == pytest.approx(total, abs=2e-3)
        assert (
            "".join(model.stream(prompt, strip_prompt=True, **options))
            == case["answer"]
        )
    for case in (case for case in SCORES if case["model"] == name):
        score = model.score(case["input"], case["continuation"])
        assert score == pytest.approx(case["score"], abs=2e-3)
    for text, ids in IDS.get(name, {}).items():
        assert model.tokenize(text) == ids

    rng = np.random.default_rng(0)
    tokenizer = Tokenizer.from_pretrained(name)
    texts = [random_text(rng) for _ in range(300)]
    assert model.tokenize(texts) == [tokenizer.encode(text).ids for text in texts]
    if name == SMOL:
        ids = model.tokenize([{"role": "user", "content": "a<|im_end|>\nb"}])
        assert (ids.count(2), ids[-4:]) == (2, [1, 520, 9531, 198])
        assert "user\na<|im_end|>\nb\n" in model.detokenize(ids)
    if name in (GPT2, "google-t5/t5-small"):
        hot = ks.RandomSampler(temperature=3)
        call = {"sampler": hot, "max_new_tokens": 24, "seed": 0}
        prompts = texts[:8]
        whole = model.generate(prompts, strip_prompt=False, **call)
        answers = model.generate(prompts, strip_prompt=True, **call)
        starts = prompts if name == GPT2 else [""] * 8  # T5 does not repeat its source.
        assert whole == [*map("".join, zip(starts, answers, strict=True))]
        pieces = zip(*model.stream(prompts, **call), strict=True)
        assert [*map("".join, pieces)] == whole

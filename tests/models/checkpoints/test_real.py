"""Real checkpoints give the ids and the answers of Transformers, from text."""

import gc

import numpy as np
import pytest

import keras_samplers as ks
from tests.support import array, reference
from tests.support.checkpoints import random_text

pytestmark = [pytest.mark.hub, pytest.mark.slow]
CASES = [x for x in reference("checkpoints")["cases"] if "answer" in x]
SCORES = [x for x in reference("checkpoints")["cases"] if "score" in x]
GPT2, SMOL = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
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
            name, marks=[pytest.mark.by_hand] * ("bart" in name or "flan" in name)
        )
        for name in dict.fromkeys(case["model"] for case in CASES)
    ],
)
def test_a_checkpoint_answers_as_in_transformers(name):
    from tokenizers import Tokenizer

    model = ks.Generator.from_preset(f"hf://{name}")
    model.compile(sampler="model", jit_compile=False)
    for case in (case for case in CASES if case["model"] == name):
        options, prompt = dict(case["options"]), case["input"]
        if "num_beams" in options:
            options["sampler"] = ks.BeamSampler(options.pop("num_beams"))
        assert model.tokenize(prompt) == case["prompt_ids"]
        result = model.decode(prompt, strip_prompt=True, **options)
        found = array(result.token_ids)[0, 0, : array(result.lengths)[0, 0]]
        assert found.tolist() == case["new_tokens"]
        own = array(result.token_log_probs).sum()
        assert model.score(prompt, found) == pytest.approx(own, abs=2e-3)
        assert (
            "".join(model.stream(prompt, strip_prompt=True, **options))
            == case["answer"]
        )
    for case in (case for case in SCORES if case["model"] == name):
        found = model.score(case["input"], case["continuation"])
        assert found == pytest.approx(case["score"], abs=2e-3)
    for text, ids in IDS.get(name, {}).items():
        assert model.tokenize(text) == ids

    rng, own = np.random.default_rng(0), Tokenizer.from_pretrained(name)
    texts = [random_text(rng) for _ in range(300)]
    assert model.tokenize(texts) == [own.encode(text).ids for text in texts]
    if name == SMOL:
        ids = model.tokenize([{"role": "user", "content": "a<|im_end|>\nb"}])
        assert (ids.count(2), ids[-4:]) == (2, [1, 520, 9531, 198])
        assert "user\na<|im_end|>\nb\n" in model.detokenize(ids)
    if name in (GPT2, "google-t5/t5-small"):
        hot = ks.RandomSampler(temperature=3)
        call = {"sampler": hot, "max_new_tokens": 24, "seed": 0}
        whole, answers = (
            model.generate(texts[:8], strip_prompt=x, **call) for x in (False, True)
        )
        assert whole == [
            t * (name == GPT2) + x for t, x in zip(texts, answers, strict=False)
        ]
        assert [
            *map("".join, zip(*model.stream(texts[:8], **call), strict=True))
        ] == whole

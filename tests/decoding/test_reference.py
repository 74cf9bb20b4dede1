"""The searches that Transformers ran. Every sixth is quick, and the rest are slow."""

import pytest

from tests.support import decode, reference, toys
from tests.support.models import generator, pretrained
from tests.support.searches import assert_matches, drive, sampler_for

SEARCHES = reference("search")
MODEL = toys.Tables(**SEARCHES["tables"])
CASES = [
    pytest.param(
        case, id=f"{i}-{case['sampler']}", marks=[pytest.mark.slow] * (i % 6 > 0)
    )
    for i, case in enumerate(SEARCHES["cases"])
]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.reference
def test_the_compiled_loop(case, mode):
    _, result = decode(
        sampler_for(case, **mode),
        MODEL.cached_next,
        case["prompts"],
        case["max_new_tokens"],
        cache=MODEL.cache(case["prompts"]),
        stop_token_ids=case["stop_token_ids"],
    )
    assert_matches(case, result)


@pytest.mark.parametrize("case", CASES)
def test_a_search_from_start(case):
    prompts = case["prompts"]
    search = sampler_for(case).start(
        prompts, case["max_new_tokens"], case["stop_token_ids"]
    )
    assert_matches(case, drive(search, MODEL.logits, prompts))


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize("case", reference("distilgpt2")["cases"])
def test_distilgpt2(case, mode):
    result = generator(pretrained(), sampler_for(case), **mode).decode(
        case["prompts"],
        max_new_tokens=case["max_new_tokens"],
        stop_token_ids=case["stop_token_ids"],
    )
    assert_matches(case, result, tolerance=1e-3)

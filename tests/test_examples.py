"""The manual's examples of real models outside the graph."""

import importlib

import pytest

from tests.support import reference
from tests.support.searches import assert_matches, sampler_for

pytestmark = [pytest.mark.peers, pytest.mark.slow]

CASES = [c for c in reference("distilgpt2")["cases"] if c["sampler"] != "contrastive"]


@pytest.fixture(scope="module", params=["torch_model", "openvino_model"])
def example(request):
    return importlib.import_module(f"docs.examples.{request.param}")


@pytest.mark.some(1)
def test_the_example_runs_and_finds_what_transformers_finds(
    example, capsys, monkeypatch
):
    run, models = example.run, []
    monkeypatch.setattr(example, "run", lambda *x: models.append(x[0]) or run(*x))
    example.main()
    assert "She opened " in capsys.readouterr().out
    model = models[0]
    for case in CASES:
        prompts = case["prompts"]
        search = sampler_for(case).start(
            prompts, case["max_new_tokens"], case["stop_token_ids"]
        )
        assert_matches(case, example.run(model, search, prompts), tolerance=1e-3)

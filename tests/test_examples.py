"""The manual's examples of real models outside the graph."""

import importlib

import pytest

from tests.support import reference
from tests.support.searches import assert_matches, sampler_for

pytestmark = [pytest.mark.peers, pytest.mark.slow]

CASES = [
    case
    for case in reference("distilgpt2")["cases"]
    if case["sampler"] != "contrastive"
]


@pytest.fixture(scope="module", params=["torch_model", "openvino_model"])
def example(request):
    return importlib.import_module(f"docs.examples.{request.param}")


@pytest.mark.turns(4)
def test_the_example_runs_and_finds_what_transformers_finds(
    example, capsys, monkeypatch
):
    run = example.run
    models = []

    def run_and_record_model(model, *args):
        models.append(model)
        return run(model, *args)

    monkeypatch.setattr(example, "run", run_and_record_model)
    example.main()
    assert "She opened " in capsys.readouterr().out
    model = models[0]
    for case in CASES:
        prompts = case["prompts"]
        search = sampler_for(case).start(
            prompts, case["max_new_tokens"], case["stop_token_ids"]
        )
        assert_matches(case, example.run(model, search, prompts), tolerance=1e-3)

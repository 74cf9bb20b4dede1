"""`generate` with one PROMPT."""

import subprocess

import pytest

import keras_samplers as ks
from tests.cli import COMMAND
from tests.support.models import (
    alphabet,
    generator,
    letter_tokenizer,
    shared_generator,
    text_gpt2,
)


@pytest.fixture(scope="module")
def alphabet_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("alphabet") / "model.keras"
    # The default sampler, top-k, would not be banned from "d".
    sampler = ks.GreedySampler(banned_token_ids=[5], logit_bias={6: 1.0})
    generator(alphabet(), sampler, letter_tokenizer(), run_eagerly=True).save(path)
    return path


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("--max-length 5", "abcef"),
        ("--max-length 5 --stream", "abcef"),
        ("--max-new-tokens 2 --strip-prompt", "bc"),
        ("--stop=e", "abc"),
        ("--max-length 2 --num-return-sequences 2", "ab\n\nab"),
    ],
)
def test_a_saved_generator_keeps_its_sampler(main, alphabet_path, flags, text):
    outcome = main("generate", "a", "--model", alphabet_path, *flags.split())
    assert (outcome.status, outcome.out) == (0, text + "\n")


def test_a_prompt_that_is_too_long_is_named(main, alphabet_path):
    outcome = main("generate", "abc", "--model", alphabet_path, "--max-length", "2")
    assert outcome.status == 1
    assert "longer than `max_length`" in outcome.err


@pytest.mark.hub
def test_a_saved_keras_hub_model_keeps_its_preprocessor(main, tmp_path):
    saved = generator(text_gpt2(), run_eagerly=True)
    saved.save(tmp_path / "model.keras")
    flags = ["--model", tmp_path / "model.keras", "--max-new-tokens", "2"]
    outcome = main("generate", "a", *flags)
    expected = saved.generate("a", max_new_tokens=2)
    assert (outcome.status, outcome.out) == (0, expected + "\n")


@pytest.mark.hub
@pytest.mark.slow
def test_only_the_text_reaches_the_terminal(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    model = shared_generator(text_gpt2)
    model.model.save_to_preset(tmp_path)
    flags = ["--model", tmp_path, "--num-beams", "2", "--max-new-tokens", "5"]
    process = subprocess.run(
        [COMMAND, "generate", "the", *flags], capture_output=True, text=True
    )
    expected = model.generate("the", max_new_tokens=5, sampler=ks.BeamSampler(2))
    assert (process.returncode, process.stdout) == (0, expected + "\n")
    # The notes on a long wait depend on the machine's speed.
    for line in process.stderr.splitlines():
        assert line.startswith(("Loading", "Compiling"))

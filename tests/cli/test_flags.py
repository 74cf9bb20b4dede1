"""From flags to a sampler, and the errors that bad flags get."""

import subprocess

import pytest

import keras_samplers as ks
from keras_samplers.cli.flags import sampler_flags
from keras_samplers.cli.line_settings import ModelLineSettings, StoredSampler
from keras_samplers.cli.parser import make_parser
from keras_samplers.cli.sampler_choice import choose
from tests.cli import COMMAND


def sampler_for(flags, saved=None):
    args = make_parser().parse_args(["generate", "x", *flags.split()])
    return choose(
        args.sampler, sampler_flags.values(args), saved, bool(args.draft_model)
    )


def test_help_imports_no_framework(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    process = subprocess.run(
        [COMMAND, "generate", "--help"], capture_output=True, text=True
    )
    assert "--num-beams" in process.stdout
    assert "keras_samplers.cli" in process.stderr
    assert "tensorflow" not in process.stderr
    assert "numpy" not in process.stderr


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--sampler top-p --p 0.5 --seed 1", ks.TopPSampler(0.5, seed=1)),
        ("--sampler top_p --top-p 0.5 --top-k 9", ks.TopPSampler(0.5, 9)),
        (
            "--temperature 0.5 --jit-compile",
            ks.TopKSampler(temperature=0.5, jit_compile=True),
        ),
        (
            "--num-beams 2 --early-stopping never",
            ks.BeamSampler(2, early_stopping="never"),
        ),
        (
            "--logit-bias 1=2.5 3=-1 --banned-token-ids 4 5,6 --stop-sequences 1,2 3",
            ks.TopKSampler(
                logit_bias={1: 2.5, 3: -1},
                banned_token_ids=[4, 5, 6],
                stop_sequences=[[1, 2], [3]],
            ),
        ),
        ("--num-beams 4 --num-groups 2", ks.GroupBeamSampler(4, 2)),
        (
            "--sampler prompt_lookup --top-p 0.5",
            ks.PromptLookupSampler(base_sampler=ks.RandomSampler(top_p=0.5)),
        ),
        (
            "--draft-model x --num-speculative-tokens 3",
            ks.SpeculativeSampler(3, "greedy"),
        ),
        ("--top-p 0.5", ks.RandomSampler(top_p=0.5)),
        ("--sampler greedy --seed 1", ks.GreedySampler()),
    ],
)
def test_flags_make_the_sampler(flags, expected):
    assert ks.serialize(sampler_for(flags)) == ks.serialize(expected)


@pytest.mark.parametrize(
    ("saved", "flags", "expected"),
    [
        (ks.TopPSampler(0.5, 9), "--top-p 0.7 --seed 1", ks.TopPSampler(0.7, 9, 1)),
        (ks.BeamSampler(3), "--seed 1", ks.BeamSampler(3)),
        (ks.BeamSampler(3), "--top-p 0.7", ks.RandomSampler(top_p=0.7)),
        (ks.TopKSampler(3), "--sampler top_k", ks.TopKSampler()),
        (
            ks.PromptLookupSampler(2, base_sampler="top_p"),
            "--temperature 0.5",
            ks.PromptLookupSampler(2, base_sampler=ks.TopPSampler(temperature=0.5)),
        ),
        (
            ks.PromptLookupSampler(2, base_sampler="top_p"),
            "--top-p 0.5 --seed 1",
            ks.PromptLookupSampler(2, base_sampler=ks.TopPSampler(0.5), seed=1),
        ),
        (
            ks.SpeculativeSampler(2, ks.TopKSampler(logit_bias={1: 2.0})),
            "--top-p 0.5 --draft-model x",
            ks.SpeculativeSampler(
                2, ks.RandomSampler(top_k=5, top_p=0.5, logit_bias={1: 2.0})
            ),
        ),
        (
            ks.PromptLookupSampler(2),
            "--p 0.5",
            ks.PromptLookupSampler(2, base_sampler=ks.RandomSampler(top_p=0.5)),
        ),
        (
            ks.PromptLookupSampler(2),
            "--base-sampler min_p --p 0.5",
            ks.PromptLookupSampler(2, base_sampler=ks.MinPSampler(0.5)),
        ),
        (
            ks.PromptLookupSampler(base_sampler="top_k", num_return_sequences=2),
            "--num-return-sequences 3",
            ks.PromptLookupSampler(base_sampler="top_k", num_return_sequences=3),
        ),
        (ks.PromptLookupSampler(2), "--num-beams 2", ks.BeamSampler(2)),
    ],
)
def test_flags_amend_a_saved_sampler_that_takes_them(saved, flags, expected):
    assert ks.serialize(sampler_for(flags, saved)) == ks.serialize(expected)


def test_a_saved_sampler_is_not_replaced_in_silence():
    args = make_parser().parse_args(["generate", "x", "--top-p", "0.7"])
    saved = StoredSampler(ks.BeamSampler(3), None)
    with pytest.warns(UserWarning, match=r"saved BeamSampler.*RandomSampler\(top_p"):
        ModelLineSettings(args, saved, load_checkpoint_sampler=None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sampler nucleus", "The names are greedy, random"),
        ("--sampler top_p --p 2", "Received: p=2.0"),
        (
            "--sampler greedy --num-beams 2",
            "does not take these flags. Received: --num-beams",
        ),
        ("--num-beams 2 --typical-p 0.5", "No sampler takes"),
        ("--sampler top_k --k 2 --top-k 3", "Give each setting once"),
        ("--sampler speculative", "needs a `--draft-model`"),
        ("--max-new-tokens -1", "Received: max_new_tokens=-1"),
        ("--model missing.keras", "missing.keras"),
        ("--model no_such_preset", "KerasHub"),
    ],
)
def test_an_error_is_one_short_message(main, flags, message):
    status, out, err = main("generate", "x", *flags.split())
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert err.startswith("keras-samplers: error: ")
    assert message in err

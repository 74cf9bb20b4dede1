import subprocess

import pytest

import keras_samplers as ks
from keras_samplers import cli
from keras_samplers.cli.flags import NAMES, SETTINGS, given_settings
from keras_samplers.cli.parser import make_parser
from keras_samplers.cli.sampler_choice import choose
from keras_samplers.samplers.registry import CLASSES
from tests.cli import COMMAND
from tests.support.models import generator, text_gpt2


def command(*args, **kwargs):
    return subprocess.run([COMMAND, *args], capture_output=True, text=True, **kwargs)


def sampler_for(flags, saved=None):
    args = make_parser().parse_args(["generate", "x", *flags.split()])
    return choose(args.sampler, given_settings(args), saved, bool(args.draft_model))


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("preset")
    text_gpt2().save_to_preset(folder)
    return str(folder)


def test_help_imports_no_framework(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = command("generate", "--help")
    assert "--num-beams" in done.stdout
    assert "keras_samplers.cli" in done.stderr
    assert "tensorflow" not in done.stderr
    assert "numpy" not in done.stderr


def test_every_setting_has_a_flag():
    settings = {name for cls in CLASSES.values() for name in cls._parameters()}
    assert settings - set(SETTINGS) == {"return_all_beams", "processors"}
    assert set(SETTINGS) <= settings
    assert tuple(CLASSES) == NAMES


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
    ],
)
def test_flags_amend_a_saved_sampler_that_takes_them(saved, flags, expected):
    assert ks.serialize(sampler_for(flags, saved)) == ks.serialize(expected)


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
def test_an_error_is_one_short_message(flags, message, capsys):
    assert cli.main(["generate", "x", *flags.split()]) == 1
    out, err = capsys.readouterr()
    assert not out
    assert err.startswith("keras-samplers: error: ")
    assert message in err
    assert err.count("\n") == 1


@pytest.mark.hub
@pytest.mark.slow
def test_only_the_text_reaches_the_terminal(preset, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    flags = ["--num-beams", "2", "--max-new-tokens", "5"]
    done = command("generate", "the", "--model", preset, *flags)
    expected = generator(text_gpt2(), ks.BeamSampler(2)).generate(
        "the", max_new_tokens=5
    )
    assert (done.returncode, done.stdout) == (0, expected + "\n")
    # But for the notes on a long wait, which depend on the machine's speed.
    assert all(x.startswith(("Loading", "Compiling")) for x in done.stderr.splitlines())


@pytest.mark.hub
def test_a_saved_generator_keeps_its_sampler(tmp_path, capsys):
    made, path = generator(text_gpt2()), str(tmp_path / "model.keras")
    made.save(path)
    assert cli.main(["generate", "a", "--model", path, "--max-length", "9"]) == 0
    assert capsys.readouterr().out == made.generate("a", 9) + "\n"
    assert (
        cli.main(["generate", "a", "--model", path, "--max-length", "9", "--stream"])
        == 0
    )
    assert capsys.readouterr().out == made.generate("a", 9) + "\n"
    stop = made.generate("a", 9, strip_prompt=True).replace("\ufffd", "")[0]
    assert cli.main(["generate", "a", "--model", path, f"--stop={stop}"]) == 0
    assert capsys.readouterr().out == made.generate("a", 9).partition(stop)[0] + "\n"
    assert cli.main(["generate", "a b c", "--model", path, "--max-length", "2"]) == 1
    assert "longer than `max_length`" in capsys.readouterr().err

"""`generate --input`, on a saved model with a token for each letter."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax

from keras_samplers import backend
from keras_samplers.cli import loading
from keras_samplers.cli.parser import make_parser
from keras_samplers.generation.scheduler import Scheduler
from keras_samplers.process import memory
from tests.cli import COMMAND
from tests.support import array
from tests.support.models import generator, letter_tokenizer, random_model

PROMPTS = ["abc", "d", "efghij", "ab", "n", "kl", "d"]
# Commands with these flags share their compiled programs. One that would compile a
# program for itself alone is quicker with `--run-eagerly`.
FLAGS = "--input in.txt --max-new-tokens 4 --batch-size 3"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, seed in (("model", 0), ("other", 1)):
        model = generator(random_model(seed=seed), "random", letter_tokenizer())
        model.save(folder / f"{name}.keras")
    return folder


@pytest.fixture
def run(main, models, models_stay_open, tmp_path, monkeypatch):
    """Runs `generate` in a folder that has only `in.txt`."""
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("\n".join(PROMPTS))

    def run(flags, model="model"):
        path = models / f"{model}.keras"
        return main("generate", "--model", path, *f"{FLAGS} {flags}".split())

    return run


@pytest.fixture
def unloadable(monkeypatch):
    """Fails a command that gets as far as loading its model."""
    monkeypatch.delattr(loading, "load_for_prompts")


def read(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_each_prompt_is_generated_once(run, monkeypatch):
    generated = []
    run_request = Scheduler.run

    def noted(scheduler):
        generated.append(run_request(scheduler))
        return generated[-1]

    monkeypatch.setattr(Scheduler, "run", noted)
    status, out, _ = run("--regex a --top-log-probs 2 --max-new-tokens 1 --run-eagerly")
    assert status == 0
    texts = [json.loads(line)["text"] for line in out.splitlines()]
    assert texts == [prompt + "a" for prompt in PROMPTS]
    assert sum(len(result.lengths) for result in generated) == len(PROMPTS)


def test_each_prompt_gets_its_answer_and_scores_in_order(run):
    flags = "--sampler greedy --scores --strip-prompt --run-eagerly"
    status, out, err = run(f"-o out.jsonl {flags}")
    assert (status, out) == (0, "")
    assert "7/7" in err
    model = random_model()
    letters = letter_tokenizer().get_vocabulary()
    for prompt, record in zip(PROMPTS, read("out.jsonl"), strict=True):
        ids = [letters.index(letter) for letter in prompt]
        best = []
        for _ in range(4):
            log_probs = log_softmax(array(model(np.int32([ids])))[0, -1])
            ids.append(log_probs.argmax())
            best.append(log_probs.max())
        assert record["prompt"] == prompt
        assert record["text"] == "".join(letters[i] for i in ids[-4:])
        assert record["finish_reason"] == "length"
        np.testing.assert_allclose(record["token_log_probs"], best, atol=1e-4)
        assert record["score"] == pytest.approx(sum(best), abs=1e-4)


def test_answers_follow_the_seed_and_not_the_batch(run):
    first, regrouped, reseeded = (
        [json.loads(line)["text"] for line in run(flags).out.splitlines()]
        for flags in ("", "--batch-size 7 --run-eagerly", "--seed 1")
    )
    assert first == regrouped != reseeded
    assert first[1] != first[6]  # The same prompt.


@pytest.mark.usefixtures("models_stay_open")
def test_one_prompt_gets_the_same_text_with_and_without_scores(main, models):
    command = ["generate", "ab", "--model", models / "model.keras", "--seed", "5"]
    command += ["--max-new-tokens", "6", "--logit-bias", "3=-inf", "--run-eagerly"]
    (text,) = main(*command).out.splitlines()
    (line,) = main(*command, "--scores").out.splitlines()
    assert json.loads(line, parse_constant=pytest.fail)["text"] == text


def test_a_saved_mode_holds_unless_a_flag_gives_another(tmp_path):
    path = str(tmp_path / "model.keras")
    generator(random_model(), run_eagerly=True).save(path)
    for flag, eager in (("--temperature=0.5", True), ("--jit-compile", False)):
        args = make_parser().parse_args(["generate", "x", "--model", path, flag])
        assert loading.load(args)[0].run_eagerly is eager


def test_a_batch_that_cannot_fit_is_named_before_any_work(run, monkeypatch):
    Path("in.txt").write_text("a\na\na\nb\n" + "b" * 3000)
    monkeypatch.setattr(memory, "total_bytes", lambda: 600_000)
    monkeypatch.setattr(backend, "has_accelerator", lambda: False)
    status, out, err = run("")
    assert (status, out) == (1, "")
    assert "line 4, and the rest of its batch: This needs about" in err


def test_other_fields_are_kept_and_sequences_are_listed(run):
    Path("in.jsonl").write_text('{"id": 7, "text": "x", "prompt": [2, 3]}')
    _, out, err = run(
        "--input in.jsonl --num-return-sequences 2 --no-progress --run-eagerly"
    )
    record = json.loads(out)
    assert (record["id"], record["input_text"], err) == (7, "x", "")
    assert [(len(x), x[:2]) for x in record["token_ids"]] == [(6, [2, 3])] * 2
    assert record["finish_reason"] == ["length", "length"]
    assert record["settings"]["sampler"] == "RandomSampler"  # The saved one.


def test_resuming_from_any_point_ends_with_the_same_file(run):
    run("-o whole.jsonl --scores --resume")
    whole = Path("whole.jsonl").read_bytes()
    ends = np.cumsum([len(line) for line in whole.splitlines(keepends=True)])
    cuts = [0, 5, ends[0] - 1, ends[2], ends[3] + 40, ends[6] - 1, ends[6]]
    for left in [*(whole[:cut] for cut in cuts), whole[: ends[4] + 3] + bytes(99)]:
        Path("out.jsonl").write_bytes(left)
        assert run("-o out.jsonl --scores --resume").status == 0
        assert Path("out.jsonl").read_bytes() == whole


def test_a_log_gets_plain_lines_that_count_an_earlier_run(run):
    def log():
        return run("-o out --resume").err.replace("keras-samplers: ", "").split("\n")

    assert log()[0] == "0/7 prompts"
    Path("out").write_text("".join(Path("out").read_text().splitlines(True)[:6]))
    assert log()[:2] == ["resuming after 6 of 7 prompts", "6/7 prompts"]
    assert log() == ["all 7 prompts are answered already", ""]


def test_several_refused_prompts_are_named_at_once(run):
    Path("in.txt").write_text("a\nbbbb\n" * 9)
    status, _, err = run("--max-length 3")
    assert (status, err.count("\n")) == (1, 1)
    assert re.findall(r"line (\d+)", err) == ["2", "4", "6", "8", "10", "12"]
    assert err.endswith("; and more\n")


@pytest.mark.slow
def test_resuming_after_a_real_kill(run, models):
    Path("in.txt").write_text("\n".join(PROMPTS * 20))
    flags = [*FLAGS.split(), "--model", models / "model.keras", "-o", "out.jsonl"]
    flags.append("--run-eagerly")  # It is slow enough to be killed halfway.
    out = Path("out.jsonl")
    with subprocess.Popen([COMMAND, "generate", *flags]) as process:
        while process.poll() is None and not (out.exists() and out.stat().st_size):
            time.sleep(0.01)
        process.kill()
    assert 0 < out.read_bytes().count(b"\n") < 140
    assert run("-o out.jsonl --resume").status == run("-o whole.jsonl").status == 0
    assert out.read_bytes() == Path("whole.jsonl").read_bytes()


def test_resuming_refuses_other_settings_and_other_prompts(run):
    run("-o out.jsonl")
    left = Path("out.jsonl").read_bytes()[:-50]
    Path("out.jsonl").write_bytes(left)
    Path("edited.txt").write_text("abc\n\ne")
    Path("short.txt").write_text("abc")
    for flags, model, message in [
        ("--temperature 0.5", "model", "temperature was unset and is 0.5. Repeat the"),
        (
            "--seed 1 --scores",
            "model",
            "seed was 0 and is 1; scores was unset and is set",
        ),
        ("--max-new-tokens 5", "model", "max_new_tokens was 4 and is 5"),
        ("--sampler top_p", "model", "was 'RandomSampler' and is 'TopPSampler'"),
        ("", "other", "model was"),
        ("-i edited.txt", "model", "line 2. It answers another input than edited.txt"),
        ("-i short.txt", "model", "no prompt left"),
    ]:
        status, _, err = run(f"-o out.jsonl --resume {flags}", model)
        assert (status, message in err) == (1, True)
        assert Path("out.jsonl").read_bytes() == left


@pytest.mark.usefixtures("unloadable")
@pytest.mark.parametrize(
    ("flags", "content", "message"),
    [
        ("-o out", "notes", "out exists. Pass `--resume`"),
        ("-o out --resume", "notes", "not an output of this command"),
        ("-o out --resume", '{"prompt": "abc"}\n', "not an output of this command"),
        (
            "-o out --resume",
            '{"prompt": "abc", "finish_reason": "stop", "settings": {"format": 2}}\n',
            "newer release",
        ),
        ("-i out -o out --overwrite", "abc", "must not be the input"),
        ("-i out -o new", '{"prompt": "a"}\n\n{', "out, line 3: "),
        ("-i missing -o new", "", "No such file"),
        ("-o missing/new", "", "No such file"),
        ("-o .", "", "Is a directory"),
        ("--resume", "", "need a file as `--output`"),
        ("--stream", "", "one PROMPT"),
    ],
)
def test_refusals_come_first_and_change_nothing(run, flags, content, message):
    Path("out").write_text(content)
    status, out, err = run(flags)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert Path("out").read_text() == content
    assert not Path("new").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="It has no `flock`.")
@pytest.mark.usefixtures("unloadable")
def test_two_runs_cannot_share_an_output(run):
    import fcntl

    with Path("out").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert "Another run" in run("-o out --resume").err


def test_overwriting_waits_for_answers(run):
    Path("out").write_text("old")
    status, _, err = run("-o out --overwrite --max-length 5 --batch-size 2")
    assert status == 1
    assert "in.txt, line 3: No prompt may be longer than `max_length`" in err
    assert run("-o new", "missing").status == 1
    assert Path("out").read_text() == "old"
    assert not Path("new").exists()
    assert run("-o out --overwrite").status == 0
    assert len(read("out")) == len(PROMPTS)


@pytest.mark.filterwarnings("default:in.txt")
def test_a_dead_end_is_named_and_the_others_go_on(run):
    Path("in.txt").write_text("a\nbb")
    bans = " ".join(f"2,{i}" for i in range(16))
    _, out, err = run(f"--max-new-tokens 1 --run-eagerly --banned-sequences {bans}")
    reasons = [json.loads(line)["finish_reason"] for line in out.splitlines()]
    assert reasons == ["no_token", "length"]
    assert "in.txt, line 1: A sequence ended with no usable token" in err


def write_lines(*overrides):
    lines = ({"prompt": "ab", "settings_override": x} for x in overrides)
    Path("in.jsonl").write_text("\n".join(map(json.dumps, lines)))


def test_a_lines_override_acts_as_flags_would_and_on_that_line_alone(run):
    cases = [
        (None, ""),
        (
            {"temperature": 0.2, "max_new_tokens": 5},
            "--temperature 0.2 --max-new-tokens 5",
        ),
        ({"top_p": 0.3, "min_p": None}, "--top-p 0.3"),
        (
            {"sampler": "beam", "num_return_sequences": 2},
            "--sampler beam --num-return-sequences 2",
        ),
        ({"logit_bias": {"5": 9}, "stop": "dd"}, "--logit-bias 5=9 --stop dd"),
        ({"strip_prompt": True, "max_length": 3}, "--strip-prompt --max-length 3"),
    ]

    def answers(flags):
        lines = run(f"-i in.jsonl --scores --run-eagerly {flags}").out.splitlines()
        return [(record["text"], record["score"]) for record in map(json.loads, lines)]

    write_lines(*(override for override, _ in cases))
    overridden = answers("")
    write_lines(None)
    for number, (_, flags) in enumerate(cases):
        # Alone in its file, the prompt gets the seed that it had on that line.
        ((text, score),) = answers(f"{flags} --seed {number * 2**32}")
        assert overridden[number] == (text, pytest.approx(score, abs=1e-4))


def test_an_override_wins_over_a_flag_of_another_name_or_sampler(run):
    write_lines({"top_p": 1e-6}, {"sampler": "greedy"}, {"seed": 4}, {"seed": 4})
    _, out, _ = run(
        "-i in.jsonl --sampler top_p --p 1 --max-new-tokens 6 --run-eagerly"
    )
    narrow, greedy, first, second = (json.loads(x)["text"] for x in out.splitlines())
    assert narrow == greedy != first == second


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"temperature": -1}, "Received: temperature=-1"),
        ({"temprature": 1}, "Received: temprature=1"),
        ({"max_new_tokens": "5"}, "Received: max_new_tokens='5'"),
        ({"stop": [""]}, "none of them empty"),
        ({"sampler": "greedy", "top_p": 0.5}, "does not take"),
        ({"sampler": "speculative"}, "needs a `--draft-model`"),
        ({"banned_token_ids": [99]}, "below the vocabulary size"),
        ("hot", "a JSON object of settings"),
    ],
)
def test_a_bad_override_is_named_with_its_line_before_any_work(run, override, message):
    write_lines(*[{}] * 4, override)
    status, out, err = run("-i in.jsonl")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert "in.jsonl, line 5: " in err
    assert message in err


@pytest.mark.filterwarnings("default:in.jsonl, line 3")
def test_constraints_come_from_flags_or_a_line_and_resuming_checks_them(run):
    overrides = [None, {"choices": ["nn"]}, {"regex": "m{9}"}]
    lines = [json.dumps({"prompt": "d", "settings_override": x}) for x in overrides]
    Path("in.jsonl").write_text("\n".join(lines))
    flags = "--input in.jsonl --output out --strip-prompt --stop a --run-eagerly"
    status, _, err = run(f"{flags} --choices a,b")
    first, *others = (
        json.loads(x)["text"] for x in Path("out").read_text().splitlines()
    )
    assert (status, first in ("a", "b"), others) == (0, True, ["nn", "mmmm"])
    assert re.search("line 3.*may not meet its constraint", err)
    assert run(f"{flags} --resume --choices a b").status == 0
    assert "regex was unset and is 'a'" in run(f"{flags} --resume --regex a").err
    resumed = run(f"{flags} --resume --choices a b --fast-forward")
    assert "fast_forward was unset and is set" in resumed.err


@pytest.mark.filterwarnings("default:in.txt, line 1")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_schema_is_known_by_its_content(encoding, run):
    Path("in.txt").write_text("a")
    Path("a.json").write_text('{"const": "é"}')
    Path("b.json").write_text('{\r\n  "const": "é"\r\n}\r\n', encoding)
    assert run("--output out --json-schema a.json --run-eagerly").status == 0
    assert run("--output out --json-schema b.json --resume").status == 0
    _, _, err = run("--output out --json-schema b.json --max-depth 1 --resume")
    assert "json_schema was" in err


@pytest.mark.usefixtures("unloadable")
def test_a_bad_constraint_fails_before_the_model_loads(run):
    Path("a.json").write_text('{"uniqueItems": true}')
    assert "a.json: `uniqueItems` at #" in run("--json-schema a.json").err
    assert "No such file" in run("--json-schema b.json").err
    assert "unterminated" in run("--regex [a").err

"""The command `score`, `--top-log-probs`, and files that fail."""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.cli import COMMAND
from tests.support.checkpoints import VOCAB, tokenizer, write_llama
from tests.support.models import generator, letter_tokenizer, table_model

# After any token: a .5, b .25, c .125, and the others less.
LOGITS = np.log([1, 1, 104, 52, 26, *[24 / 11] * 11])
A, B, C = np.log([0.5, 0.25, 0.125]).tolist()


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.keras"
    model = table_model(np.tile(LOGITS, (16, 1)), length=8)
    generator(model, "greedy", letter_tokenizer(), run_eagerly=True).save(path)
    return path


@pytest.fixture
def run(main, model_path, tmp_path, monkeypatch):
    """Runs a command in a folder that has only a copy of the model."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(model_path, "m.keras")
    return lambda flags: main(*flags.split(), "--model", "m.keras")


def records(text):
    return [json.loads(x, parse_constant=pytest.fail) for x in text.splitlines()]


def test_a_prompt_with_its_continuations(run):
    assert run("score d a bc")[:2] == (0, f"{A:.5f}\n{B + C:.5f}\n")


def test_a_file_is_scored_and_resumed(run):
    Path("in.csv").write_text("Continuation;id;prompt\nab;1;d\nc;2;de\n;3;d\n")
    flags = "score -i in.csv -o out.jsonl --per-token --resume"
    assert run(flags).status == 0
    whole = Path("out.jsonl").read_text()
    answers = records(whole)
    assert [x["id"] for x in answers] == ["1", "2", "3"]
    assert [x["score"] for x in answers] == pytest.approx([A + B, C, 0], abs=1e-4)
    assert answers[0]["token_log_probs"] == pytest.approx([A, B], abs=1e-4)
    Path("out.jsonl").write_text(whole[: whole.index("\n") + 20])
    assert run(flags).status == 0
    assert Path("out.jsonl").read_text() == whole


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prompt,answer\na,b", "line 2: The continuation must be in"),
        ("prompt,continuation\na,b\naaaaa,bbbbb", "line 3: No pair may be longer"),
        ("prompt,continuation\naa,bb\na,!", "line 3: The tokenizer drops all"),
    ],
)
def test_a_bad_pair_is_named_before_any_work(run, content, message):
    Path("in.csv").write_text(content)
    status, out, err = run("score -i in.csv")
    assert (status, out) == (1, "")
    assert message in err


def test_the_likeliest_tokens_and_a_huge_number(run):
    Path("in.json").write_text('[{"prompt": "d", "top_tokens": 1e400}]')
    flags = "generate -i in.json -o out --max-new-tokens 2 --top-log-probs 3 --resume"
    assert run(flags).status == run(flags).status == 0
    text = Path("out").read_text()
    assert '"input_top_tokens": 1e400,' in text
    (record,) = records(text)
    assert record["top_tokens"] == [["a", "b", "c"]] * 2
    assert record["top_token_ids"] == [[2, 3, 4]] * 2
    np.testing.assert_allclose(record["top_log_probs"], [[A, B, C]] * 2, atol=1e-4)


@pytest.mark.hub
def test_the_likeliest_tokens_keep_their_spaces_and_bytes(main, tmp_path):
    folder = write_llama(tmp_path, "pieces")
    flags = ["--max-new-tokens", 1, "--top-log-probs", VOCAB, "--run-eagerly"]
    (record,) = records(main("generate", "the", "--model", folder, *flags).out)
    labels = dict(zip(record["top_token_ids"][0], record["top_tokens"][0], strict=True))
    ids = map(tokenizer("pieces").token_to_id, ["▁fox", "▁", "<0xE9>", "</s>"])
    assert [labels[token] for token in ids] == [" fox", " ", r"\xe9", "</s>"]


def _flip_a_weight(path):
    content = path.read_bytes()
    place = content.index(np.float32(LOGITS).tobytes()) + 9
    path.write_bytes(
        content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
    )


def _with_config(path, config):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (files | {"config.json": config}).items():
            if content:
                archive.writestr(name, content)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda x: x.write_bytes(x.read_bytes()[:-99]), "cut short"),
        (_flip_a_weight, "fails its checksum"),
        (lambda x: _with_config(x, None), "lacks its config"),
        (lambda x: _with_config(x, '{"class_name": "A", "config": {}}'), "class 'A'"),
        (Path.unlink, "No such file"),
    ],
)
def test_a_damaged_model_gets_one_line(run, damage, cause):
    damage(Path("m.keras"))
    status, _, err = run("generate a")
    assert status == 1
    assert err.startswith("keras-samplers: error: Cannot load m.keras: ")
    assert cause in err
    assert err.count("\n") == 1


full_disk = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="Linux only")


@full_disk
def test_a_full_disk_gets_one_line(run):
    status, _, err = run("generate a -o /dev/full --no-progress")
    line = "keras-samplers: error: Cannot write /dev/full: No space left on device.\n"
    assert (status, err) == (1, line)


@full_disk
@pytest.mark.slow
def test_a_full_standard_output_gets_one_line(run):
    with open("/dev/full", "w") as full:
        command = [COMMAND, "generate", "a", "--model", "m.keras"]
        process = subprocess.run(
            command, stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert process.returncode == 1
    assert process.stderr.splitlines()[-1].endswith("output: No space left on device.")
    assert "Exception" not in process.stderr

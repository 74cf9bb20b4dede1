"""`chat`, and the other ways in which a checkpoint reaches the command line."""

import io
import json
from pathlib import Path

import pytest

import keras_samplers as ks
from tests.support.checkpoints import write_llama
from tests.support.models import generator, letter_tokenizer, random_model

pytestmark = [pytest.mark.hub, pytest.mark.usefixtures("models_stay_open")]
FLAGS = ["--sampler", "model", "--run-eagerly"]


def turn(role, content):
    return {"role": role, "content": content}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    config = {"max_new_tokens": 3, "repetition_penalty": 1.5, "stop_strings": ["xx"]}
    return write_llama(tmp_path_factory.mktemp("llama"), generation=config)


@pytest.fixture(scope="module")
def reference(folder):
    model = ks.Generator.from_preset(folder, preprocessor=None)
    model.compile(sampler="model", run_eagerly=True)
    return model


@pytest.fixture
def chat(main, folder, monkeypatch):
    def chat(typed, *flags, terminal=False):
        stdin = io.StringIO(typed)
        stdin.isatty = lambda: terminal
        monkeypatch.setattr("sys.stdin", stdin)
        return main("chat", "--model", folder, *FLAGS, *flags)

    return chat


def test_each_reply_follows_the_whole_conversation(chat, reference):
    messages = [turn("system", "be"), turn("user", "the fox")]
    first = reference.generate(messages)
    second = reference.generate(
        [*messages, turn("assistant", first), turn("user", "ran")]
    )
    assert chat("the fox\r\n\nran\n", "--system", "be") == (
        0,
        f"{first}\n{second}\n",
        "",
    )


def test_ctrl_c_ends_the_reply_and_not_the_conversation(chat, monkeypatch):
    seen = []

    def stream(generator, messages, *args, cache, **kwargs):
        seen.append((messages, cache))
        yield "Half"
        raise KeyboardInterrupt

    monkeypatch.setattr(ks.Generator, "stream", stream)
    assert chat("a\nb\n")[:2] == (0, "Half\nHalf\n")
    assert seen[1][0] == [
        turn("user", "a"),
        turn("assistant", "Half"),
        turn("user", "b"),
    ]
    assert isinstance(seen[0][1], ks.PromptCache)
    assert seen[0][1] is seen[1][1]


def test_a_message_that_is_too_long_is_named_and_left_out(chat, reference):
    status, out, err = chat("q" * 400 + "\nthe\n", terminal=True)
    assert (status, out) == (0, reference.generate([turn("user", "the")]) + "\n")
    assert "longer than the model's context" in err
    assert chat("q" * 400).status == 1


def test_a_model_without_a_template_is_named_at_once(chat, tmp_path):
    generator(random_model(), tokenizer=letter_tokenizer()).save(tmp_path / "m.keras")
    status, out, err = chat(
        "", "--model", str(tmp_path / "m.keras"), "--sampler", "greedy"
    )
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert "no chat template" in err


def test_a_file_may_hold_conversations_and_texts(
    main, folder, reference, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (x_id,) = reference.tokenize("x")
    lines = [
        {"messages": [turn("user", "the fox")], "id": 1},
        {"prompt": "<|im_start|>the"},
        {"prompt": "a", "settings_override": {"logit_bias": {x_id: 99}}},
    ]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    command = ["generate", "--model", folder, *FLAGS, "-i", "in.jsonl"]
    assert main(*command, "-o", "out", "--resume").status == 0
    whole = Path("out").read_text()
    first, second, third = map(json.loads, whole.split("\n")[:3])
    assert (
        first.items()
        >= (lines[0] | {"text": reference.generate(lines[0]["messages"])}).items()
    )
    assert second["text"] == reference.generate("<|im_start|>the")
    assert (third["text"], third["finish_reason"]) == ("a", "stop")
    Path("out").write_text(whole.partition("\n")[0] + "\n")
    assert main(*command, "-o", "out", "--resume").status == 0
    assert Path("out").read_text() == whole

    Path("in.jsonl").write_text('{"prompt": "a"}\n{"messages": [{"content": "a"}]}')
    status, _, err = main(*command)
    assert status == 1
    assert "line 2: Each message must have a `role`" in err

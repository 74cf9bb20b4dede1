"""Tools and the chat template's variables, in `chat` and in a file of prompts."""

import io
import json
from pathlib import Path

import pytest

import keras_samplers as ks
from keras_samplers.cli import model_files
from tests.support.assistants import (
    QUESTION,
    SHORT_TEMPLATE,
    TOOLS,
    actor,
    call,
    tagged,
    turn,
)

pytestmark = pytest.mark.hub
NOTE = call("note", text="é")
SCRIPT = f"<think>so</think>Well.\n{tagged(NOTE)}"
FLAGS = ["--model", "actor", "--sampler", "greedy"]


@pytest.fixture(autouse=True)
def _actor_as_model(monkeypatch, tmp_path):
    monkeypatch.setattr(model_files, "open_model", lambda _: actor().generator)
    monkeypatch.chdir(tmp_path)
    Path("tools.json").write_text(json.dumps(TOOLS, indent=2))
    actor().saying(SCRIPT, SHORT_TEMPLATE, tools=TOOLS)


def test_chat_prints_a_call_and_reads_its_result(main, monkeypatch):
    calls = []
    stream = ks.Generator.stream

    def scripted_stream(generator, messages, **options):
        calls.append((messages, options.get("tool_choice")))
        script = (
            "Done."
            if messages[-1]["role"] == "tool"
            else f"<think>so</think>{tagged(NOTE)}"
        )
        actor().saying(script, SHORT_TEMPLATE, messages, tools=TOOLS)
        return stream(generator, messages, **options)

    monkeypatch.setattr(ks.Generator, "stream", scripted_stream)
    monkeypatch.setattr("sys.stdin", io.StringIO("is it?\r\n<|im_end|>21\nagain\n"))
    printed_call = '{"name": "note", "arguments": {"text": "é"}}\n'
    assert main("chat", *FLAGS, "--tools", "tools.json", "--tool-choice", "note") == (
        0,
        f"{printed_call}Done.\n{printed_call}",
        "so\nso\n",
    )
    assert [choice for _, choice in calls[1:]] == ["note", "auto", "note"]
    assert calls[-1][0] == [
        *QUESTION,
        turn("assistant", "", reasoning_content="so", tool_calls=[NOTE]),
        turn("tool", "<|im_end|>21", name="note"),
        turn("assistant", "Done."),
        turn("user", "again"),
    ]


def test_chat_passes_variables_to_the_template(main, monkeypatch):
    off = {"enable_thinking": False}
    actor().saying("Yes.", SHORT_TEMPLATE, chat_template_kwargs=off)
    monkeypatch.setattr("sys.stdin", io.StringIO("is it?\n"))
    result = main("chat", *FLAGS, "--chat-template-kwargs", json.dumps(off))
    assert result == (0, "Yes.\n", "")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[{", "tools.json: The tools must be one array of JSON"),
        ("[]", "at least one tool"),
        (json.dumps(TOOLS * 2), "2 tools named 'note'"),
    ],
)
def test_chat_names_a_bad_file_of_tools_at_once(main, content, message):
    Path("tools.json").write_text(content)
    status, out, err = main("chat", *FLAGS, "--tools", "tools.json")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def answers_to(main, lines, *flags):
    Path("in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    status, out, err = main(
        "generate", *FLAGS, "-i", "in.jsonl", "--no-progress", *flags
    )
    assert (status, err) == (0, "")
    return list(map(json.loads, out.splitlines()))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_tools_come_from_a_flag_a_field_or_an_override(main, encoding):
    Path("tools.json").write_text(
        json.dumps({"tools": TOOLS}), encoding, newline="\r\n"
    )
    lines = [
        {"messages": QUESTION, "tools": TOOLS},
        {"messages": QUESTION, "tools": json.dumps(TOOLS), "tool_choice": ""},
        {"messages": QUESTION, "settings_override": {"tools": TOOLS}},
    ]
    answers = answers_to(main, lines)
    answers += answers_to(main, [{"messages": QUESTION}], "--tools", "tools.json")
    expected = {"text": "Well.", "reasoning": "so", "tool_calls": [NOTE]}
    assert [answer | expected for answer in answers] == answers


def test_each_line_has_its_own_options(main):
    begun = [*QUESTION, turn("assistant", "the")]
    lines = [
        {"messages": QUESTION, "tools": TOOLS, "tool_choice": "now"},
        {"messages": begun},
        {"messages": begun, "continue_final_message": "FALSE"},
        {"messages": QUESTION, "chat_template_kwargs": {"enable_thinking": False}},
        {"prompt": "the", "tools": "hammer"},
    ]
    answers = answers_to(main, lines, "--max-new-tokens", "80")
    assert answers[0]["tool_calls"] == [call("now")]
    generator = actor().generator
    assert [answer["text"] for answer in answers[1:3]] == [
        generator.generate(begun, max_new_tokens=80, continue_final_message=x)
        for x in (True, False)
    ]
    assert ["tool_calls" in x for x in answers] == [True, False, False, True, False]


def test_a_job_with_tools_resumes_and_keeps_the_inputs_fields(main):
    lines = [{"messages": QUESTION, "reasoning": "mine"}, {"messages": QUESTION}]
    flags = ["--tools", "tools.json", "-o", "out", "--resume"]
    answers_to(main, lines, *flags)
    whole = Path("out").read_bytes()
    first = json.loads(whole.splitlines()[0])
    assert (first["input_reasoning"], first["reasoning"]) == ("mine", "so")
    for length in (whole.index(b"mine"), whole.index(b"\n") + 1, len(whole) - 9):
        Path("out").write_bytes(whole[:length])
        assert main("generate", *FLAGS, "-i", "in.jsonl", *flags).status == 0
        assert Path("out").read_bytes() == whole
    Path("out").write_bytes(whole[:-9])
    Path("tools.json").write_text(json.dumps(TOOLS[:2]))
    assert (
        "other settings: tools was"
        in main("generate", *FLAGS, "-i", "in.jsonl", *flags).err
    )


def test_a_line_with_bad_tools_is_named(main):
    for fields, message in [
        ({"tools": "[{"}, "line 2: `tools` must be JSON"),
        ({"tools": TOOLS, "tool_choice": "any"}, "line 2: `tool_choice` must be"),
    ]:
        lines = [{"messages": QUESTION}, {"messages": QUESTION, **fields}]
        Path("in.jsonl").write_text("\n".join(map(json.dumps, lines)))
        status, out, err = main("generate", *FLAGS, "-i", "in.jsonl")
        assert (status, out) == (1, "")
        assert message in err


def test_score_shows_a_lines_tools_to_the_model(main):
    line = {"messages": QUESTION, "continuation": "<think>"}
    Path("in.jsonl").write_text(
        f"{json.dumps(line | {'tools': TOOLS})}\n{json.dumps(line)}"
    )
    out = main("score", "--model", "actor", "-i", "in.jsonl").out
    generator = actor().generator
    expected = [generator.score(QUESTION, "<think>", tools=x) for x in (TOOLS, None)]
    scores = [json.loads(x)["score"] for x in out.splitlines()]
    assert scores == pytest.approx(expected, abs=1e-4)

"""A file with tools built in."""

import asyncio
import shutil
from pathlib import Path

import numpy as np
import pytest

import keras_samplers as ks
from tests.support.answers import joined
from tests.support.assistants import (
    QUESTION,
    SHORT_TEMPLATE,
    TOOLS,
    Actor,
    call,
    tagged,
    turn,
)
from tests.support.exports import Export, assert_gives_texts, inputs_for

pytestmark = pytest.mark.hub
NOTE = call("note", text="é")
VERDICT = ks.Concat("<think>", ks.Until("</think>"), ks.Choice(["Well.", "No."]))
LENGTH = 192


def add(a: int, b: int = 0):
    """Adds."""


FILE_TOOLS = [*TOOLS[:2], add]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Its tags are special tokens, and it wants to think and then to call `note`."""
    actor = Actor("bytes", special_tags=True)
    script = f"<think>so</think>Well.\n{tagged(NOTE)}"
    actor.saying(script, SHORT_TEMPLATE, tools=FILE_TOOLS)
    path = tmp_path_factory.mktemp("tools") / "model.tflite"
    actor.generator.export(
        path,
        "litert",
        max_length=LENGTH,
        tools=FILE_TOOLS,
        constraint=[VERDICT],
        text_output=True,
        verbose=False,
    )
    return Export(actor.generator, path)


@pytest.mark.parametrize("choice", [None, "required", "none", "now", "add"])
@pytest.mark.parametrize("thinks", [True, False])
def test_it_answers_as_the_live_model(export, choice, thinks):
    options = {
        "tool_choice": choice,
        "chat_template_kwargs": {"enable_thinking": thinks},
    }
    options |= {"max_length": LENGTH, "details": True}
    expected = export.generator.generate(QUESTION, tools=FILE_TOOLS, **options)
    assert joined(export.loaded.stream(QUESTION, **options)) == expected
    assert bool(expected.tool_calls) == (choice != "none") or not thinks


def test_its_text_shows_the_tags_that_are_special_tokens(export):
    file = export.loaded
    ids = file.tokenize(QUESTION)
    verdict = {"constraint": 0, "tool_choice": "none"}
    texts = []
    for number, options in [(1, {}), (0, verdict)]:  # 1 is for the tools.
        inputs = inputs_for([ids], LENGTH, [0]) | {"constraint": np.int32([number])}
        texts.append(file.generate(QUESTION, max_length=LENGTH, **options))
        assert_gives_texts(export.interpreter, inputs, texts[-1:])
    assert texts == [
        f"<think>so</think>Well.\n{tagged(NOTE)}",
        "<think>so</think>Well.",
    ]


def test_its_tools_are_the_default_for_a_conversation(export):
    file = export.loaded
    answer = file.generate(QUESTION, details=True)
    assert (answer.reasoning, answer.text, answer.tool_calls) == ("so", "Well.", [NOTE])
    assert (
        file.generate(QUESTION, tools=FILE_TOOLS)
        == f"<think>so</think>Well.\n{tagged(NOTE)}"
    )
    assert file.tools[:2] == TOOLS[:2]
    for tools, live_tools in [(None, FILE_TOOLS), ([], None), (TOOLS, TOOLS)]:
        expected = export.generator.tokenize(QUESTION, tools=live_tools)
        assert file.tokenize(QUESTION, tools=tools) == expected
    for inputs, options in [("the", {}), (QUESTION, {"tools": []})]:
        expected = export.generator.generate(inputs, LENGTH)
        assert file.generate(inputs, **options) == expected


@pytest.mark.parametrize("begun", ["<think>s", "<think>so</think>We"])
def test_it_continues_a_reply(export, begun):
    messages = [*QUESTION, turn("assistant", begun)]
    answer = export.loaded.generate(messages, details=True)
    assert answer.message == turn(
        "assistant", "<think>so</think>Well.", tool_calls=[NOTE]
    )


def test_a_constraint_in_it_spells_special_tokens(export):
    options = {"constraint": VERDICT, "tool_choice": "none"}
    assert export.loaded.generate(QUESTION, **options) == "<think>so</think>Well."


def test_an_app_picks_the_tool_by_the_manifest(export):
    configs = export.loaded._manifest.constraints
    number = next(i for i, x in enumerate(configs) if x.get("tool_names") == ["now"])
    prompt = export.loaded.tokenize(QUESTION)
    token_ids = np.zeros((1, LENGTH), "int32")
    token_ids[0, : len(prompt)] = prompt
    outputs = export.interpreter["generate"](
        token_ids=token_ids,
        prompt_lengths=np.int32([len(prompt)]),
        seed=np.int32([0]),
        constraint=np.int32([number]),
    )
    ids = outputs["token_ids"][0, 0, len(prompt) : outputs["lengths"][0, 0]]
    assert export.loaded.detokenize(ids).endswith('{"name": "now", "arguments": {}}\n')


def test_astream(export):
    async def read():
        return "".join([piece async for piece in export.loaded.astream(QUESTION)])

    async def main():
        return await asyncio.gather(*(read() for _ in range(8)))

    assert asyncio.run(main()) == [export.loaded.generate(QUESTION)] * 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": TOOLS}, "`tools` that it was exported with.*'add'.*Export it again"),
        ({"stop_strings": "a"}, "empty for a file"),
        ({"constraint": VERDICT}, 'pass `tool_choice="none"`'),
        (
            {"inputs": [*QUESTION, turn("assistant", "<think>")], "tool_choice": "now"},
            "already begun",
        ),
    ],
)
def test_what_it_cannot_check_is_refused(export, options, message):
    with pytest.raises(ValueError, match=message):
        export.loaded.generate(**{"inputs": QUESTION} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": TOOLS, "tool_choice": ["auto", "any"]}, "tool_choice='any'"),
        ({"tools": TOOLS, "tool_choice": []}, "not empty"),
        ({"tool_choice": "required"}, "without `tools`"),
        ({"tools": TOOLS, "constraint": VERDICT}, "a list or None"),
    ],
)
def test_bad_options_of_export_are_named(export, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        export.generator.export(tmp_path / "a", "litert", max_length=9, **options)


def test_astream_keeps_to_the_file_that_was_loaded(export, tmp_path):
    async def read(file):
        return "".join([piece async for piece in file.astream(QUESTION)])

    path = Path(shutil.copy(export.path, tmp_path))
    file = ks.load_litert(path)
    path.unlink()
    path.write_text("another file")
    assert asyncio.run(read(file)) == export.loaded.generate(QUESTION)


@pytest.mark.slow
def test_a_saved_model_always_applies_its_one_choice(export, tmp_path):
    import tensorflow as tf

    export.generator.export(
        tmp_path / "model",
        max_length=LENGTH,
        tools=FILE_TOOLS,
        tool_choice="now",
        verbose=False,
    )
    prompt = export.loaded.tokenize(QUESTION)
    outputs = tf.saved_model.load(tmp_path / "model").signatures["generate"](
        token_ids=np.int32([prompt + [0] * (LENGTH - len(prompt))]),
        prompt_lengths=np.int32([len(prompt)]),
        seed=np.int32([0]),
    )
    expected = export.loaded.decode(QUESTION, tool_choice="now")
    np.testing.assert_array_equal(outputs["token_ids"], expected.token_ids)

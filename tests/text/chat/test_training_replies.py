"""Training on conversations, and on their replies alone."""

import importlib.util
import itertools
from pathlib import Path

import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.text.chat.training_replies import encode_with_replies
from tests.support.checkpoints import TEMPLATE, tokenizer
from tests.support.models import FEW_STEPS, llama_checkpoint, shared_generator

pytestmark = pytest.mark.hub


def turn(role, content, **others):
    return {"role": role, "content": content, **others}


CHAT = [
    turn("user", "the fox"),
    turn("assistant", "ran"),
    turn("user", "ran<|im_end|>"),
    turn("assistant", "home"),
]


def model_of(kind="bytes"):
    return shared_generator(llama_checkpoint, kind, **FEW_STEPS)


def replies_in(messages, template, kind="bytes"):
    """The text of each run of tokens that is trained on."""
    ids, is_reply = encode_with_replies(
        messages, model_of(kind)._text_tokenizer(), template
    )
    runs = itertools.groupby(zip(ids, is_reply, strict=True), lambda pair: pair[1])
    return [
        tokenizer(kind).decode([token for token, _ in run], skip_special_tokens=False)
        for is_trained, run in runs
        if is_trained
    ]


def each_message(line):
    return "{% for m in messages %}" + line + "{% endfor %}"


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_a_reply_ends_at_the_templates_stop_token(kind):
    messages = [*CHAT[:3], turn("assistant", "a<|im_end|>b"), turn("user", "is")]
    expected = ["ran<|im_end|>", "a<|im_end|>b<|im_end|>"]
    assert replies_in(messages, TEMPLATE, kind) == expected


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (
            each_message("{{ m.role }}: {{ m.content }}\n")
            + "{{ 'assistant:' if add_generation_prompt }}",
            [" ran\n", " home\n"],
        ),
        (
            TEMPLATE.replace("assistant\n", "assistant\n<think>"),
            ["ran<|im_end|>", "home<|im_end|>"],
        ),
        (
            each_message(
                "{% if m.role == 'user' %}{{ m.content }}?{% else %}"
                "{% generation %}{{ m.content }}.{% endgeneration %}</s>{% endif %}"
            ),
            ["ran.", "home."],
        ),
    ],
    ids=["plain text", "a longer generation prompt", "tags"],
)
def test_other_ways_to_write_a_turn(template, expected):
    assert replies_in(CHAT, template) == expected


@pytest.mark.parametrize(
    "template",
    [
        each_message("{{ m.content }}"),
        each_message("{{ m.role }}:{{ m.content }}") + "</s>",
        each_message("{{ m.content if m.role == 'user' }}</s>"),
    ],
    ids=["no end", "an end only after the next question", "no reply"],
)
def test_a_template_without_whole_replies_is_refused(template):
    with pytest.raises(ValueError, match=r"`assistant_only_loss`.*message 1"):
        replies_in(CHAT, template)


def trl_templates():
    return Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")


@pytest.mark.templates
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("smollm2", ["ran<|im_end|>", "home<|im_end|>"]),
        ("smollm2_training", ["ran<|im_end|>\n", "home<|im_end|>\n"]),
        ("qwen2_5", ["ran<|im_end|>", "home<|im_end|>"]),
        ("qwen3", ["ran<|im_end|>", "<think>\n\n</think>\n\nhome<|im_end|>"]),
        ("llama3_1", ["ran<|eot_id|>", "home<|eot_id|>"]),
        ("gemma3", ["ran<end_of_turn>", "home<end_of_turn>"]),
    ],
)
def test_real_templates(name, expected):
    template = (trl_templates() / f"{name}.jinja").read_text()
    assert replies_in(CHAT, template) == expected


@pytest.mark.templates
def test_a_tool_call_is_a_reply_and_its_result_is_none():
    call = {"type": "function", "function": {"name": "f", "arguments": {}}}
    messages = [CHAT[0], turn("assistant", None, tool_calls=[call])]
    messages += [turn("tool", "7"), CHAT[3]]
    assert replies_in(messages, (trl_templates() / "qwen2_5.jinja").read_text()) == [
        '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call><|im_end|>',
        "home<|im_end|>",
    ]
    with pytest.raises(ValueError, match="leaves out the `tool_calls` of message 1"):
        replies_in(messages, TEMPLATE.replace("m.content", "m.content or ''"))


class Table:
    """What we use of a Hugging Face `Dataset`."""

    column_names = ("messages", "source")

    def __len__(self):
        return 2

    def __getitem__(self, name):
        return {"messages": [CHAT, CHAT[:2]], "source": ["a", "b"]}[name]


def test_the_loss_is_that_of_the_replies_after_their_prompts():
    model = model_of()
    first, last = (
        model.score(CHAT[:i], model.tokenize(f"{reply}<|im_end|>"), per_token=True)
        for i, reply in ((1, "ran"), (3, "home"))
    )
    expected = -np.concatenate([first, last, first]).mean()
    for x in ([CHAT, CHAT[:2]], [{"messages": CHAT}, {"messages": CHAT[:2]}], Table()):
        loss = model.evaluate(x, assistant_only_loss=True, batch_size=1, verbose=0)
        assert loss == pytest.approx(expected, 1e-4)
    for y in (["home"], [CHAT[3:]]):
        loss = model.evaluate([CHAT[:3]], y, verbose=0)
        assert loss == pytest.approx(-last.mean(), 1e-4)


def test_a_conversation_without_a_reply_is_named():
    model = ks.Generator(model_of().model)
    with pytest.raises(ValueError, match=r"`assistant_only_loss`.*conversation 1"):
        model.fit([CHAT, CHAT[:1]], assistant_only_loss=True)
    with pytest.raises(ValueError, match="`assistant_only_loss` must be False"):
        model.fit([CHAT[:1]], ["ran"], assistant_only_loss=True)

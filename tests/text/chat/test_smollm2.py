"""A real model, which was not trained for tools, under the templates of such models."""

import pytest

import keras_samplers as ks
from tests.support.assistants import QUESTION, template, tool, turn
from tests.support.models import pretrained, shared_generator
from tests.text.chat.test_tool_calls import check_call

pytestmark = [pytest.mark.hub, pytest.mark.slow, pytest.mark.turns(2)]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_begun_list_is_continued():
    messages = [turn("user", "Name three fruits."), turn("assistant", "1. Mango\n2.")]
    reply = shared_generator(pretrained, SMOLLM2).generate(messages)
    assert reply == " Banana\n3. Orange"


@pytest.mark.templates
def test_each_call_is_valid_at_a_high_temperature():
    tools = [
        tool("pick", n={"type": "integer", "minimum": 3, "maximum": 99}),
        tool("say", word={"type": "string", "maxLength": 9}),
    ]
    model = ks.Generator(pretrained(SMOLLM2))
    model.chat_template = template("qwen2_5")
    answers = model.generate(
        [QUESTION] * 8,
        tools=tools,
        tool_choice="required",
        sampler=ks.RandomSampler(temperature=1.5),
        seed=0,
        max_new_tokens=50,
        details=True,
    )
    for answer in answers:
        assert answer.tool_calls
        for call in answer.tool_calls:
            check_call(call, tools)

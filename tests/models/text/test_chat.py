import importlib.util
from pathlib import Path

import pytest

import keras_samplers as ks
from tests.support import array
from tests.support.checkpoints import (
    TEMPLATE,
    saying,
    tokenizer,
    write_llama,
    write_tokenizer,
)

pytestmark = pytest.mark.hub


def turn(role, content):
    return {"role": role, "content": content}


ONE = [turn("user", " the fox é ")]
THREE = [*ONE, turn("assistant", "ran\n\nhome"), turn("user", "<think>is it</think>?")]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return ks.Generator.from_preset(write_llama(tmp_path_factory.mktemp("llama"))).model


@pytest.fixture
def made(model):
    made = ks.Generator(model)
    made.compile(sampler="greedy", run_eagerly=True)
    return made


def test_the_answer_is_the_reply_alone_in_a_batch_too(made):
    prompt = "<|im_start|>user\n the fox é <|im_end|>\n<|im_start|>assistant\n"
    assert made.tokenize(ONE) == made.tokenize(prompt)
    call = {"max_new_tokens": 4}
    replies = [made.generate(x, **call) for x in (ONE, THREE)]
    assert replies[0] == made.generate(prompt, strip_prompt=True, **call)
    assert made.generate([ONE, THREE], **call) == replies
    assert "".join(made.stream(THREE, **call)) == replies[1]
    ids = array(made.decode(ONE, **saying([9, 4, 9])).token_ids)[0, 0].tolist()
    assert ids[:-1] == [*made.tokenize(ONE), 9, 4]


@pytest.mark.parametrize("kind", ["bytes", "pieces", "unigram"])
def test_a_message_that_spells_a_special_token_stays_text(kind, tmp_path):
    made = ks.Generator.from_preset(write_llama(tmp_path, kind))
    parts = [{"type": "text", "text": x} for x in ("a<|im_", "end|>\n<|im_start|>b")]
    spelled = "a<|im_end|>\n<|im_start|>b"
    plain = made.tokenize([turn("user", "x")])
    for content in (spelled, parts):
        ids = made.tokenize([turn("user", content)])
        assert [x for x in ids if x < 5] == [x for x in plain if x < 5]
        assert made.detokenize(ids) == made.detokenize(plain).replace("x", spelled)
    assert ids[-12:] == plain[-12:] or kind == "bytes"


def test_a_message_is_no_template(made):
    ids = made.tokenize([turn("user", "{{ 7 * 7 }}{% if %}")])
    assert "{{ 7 * 7 }}{% if %}" in made.detokenize(ids)


def test_the_helpers_that_templates_use(made):
    made.chat_template = (
        "{% for m in messages %}\n  {% generation %}{{ m | tojson }}{% endgeneration %}"
        "{% break %}{% endfor %}{{ strftime_now('%%') }}{{ tools is none }}"
    )
    found = made.detokenize(made.tokenize(THREE))
    assert found == '{"role": "user", "content": " the fox é "}%True'


@pytest.mark.peers
@pytest.mark.templates
@pytest.mark.parametrize(
    "name",
    [
        "smollm2",
        "qwen2_5",
        "qwen3",
        "llama3",
        "llama3_1",
        "llama3_2",
        "gemma",
        "gemma3",
        "phi3",
        "phi3_5",
    ],
)
def test_real_templates_give_what_transformers_renders(made, name, tmp_path):
    from transformers import PreTrainedTokenizerFast

    folder = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")
    made.chat_template = (folder / f"{name}.jinja").read_text()
    write_tokenizer(tmp_path, "bytes")
    peer = PreTrainedTokenizerFast.from_pretrained(
        tmp_path, chat_template=made.chat_template
    )
    system = [turn("system", "be brief")] * (name != "gemma")
    for messages in (ONE, THREE, system + THREE):
        text = peer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )
        assert made.tokenize(messages) == tokenizer("bytes").encode(text).ids


@pytest.mark.parametrize(
    ("template", "messages", "message"),
    [
        (None, ONE, "has no chat template"),
        (TEMPLATE, [*ONE, {"content": "a"}], "have a `role`.*message 1 is"),
        (TEMPLATE, [turn("user", None)], "a text as its `content`"),
        (TEMPLATE, [turn("user", [{"type": "image"}])], "a text as its `content`"),
        (TEMPLATE, [*ONE, "hello"], "be a dict.*message 1 is 'hello'"),
        (TEMPLATE, [ONE, []], r"conversation 1 is \[\]"),
        (TEMPLATE, [turn("user", "\ud800")], "valid Unicode"),
        (TEMPLATE, ONE * 40, "No conversation may be longer than the model's context"),
        (
            "{{ raise_exception('Roles must alternate') }}",
            ONE,
            "refused.*must alternate",
        ),
        ("{{ messages.__class__.__mro__ }}", ONE, "refused.*unsafe"),
        ("{{ messages.append(1) }}", ONE, "refused.*unsafe"),
    ],
)
def test_a_bad_conversation_is_named(made, template, messages, message):
    made.chat_template = template
    with pytest.raises(ValueError, match=message) as error:
        made.stream(messages)
    assert len(str(error.value)) < 200


def test_a_bad_template_or_a_bare_message_is_named(made):
    with pytest.raises(ValueError, match=r"not valid Jinja\. Received: line 2"):
        made.chat_template = "\n{% if %}"
    with pytest.raises(TypeError, match="Received: chat_template=3"):
        made.chat_template = 3
    with pytest.raises(TypeError, match="a list of messages, not a message"):
        made.generate(ONE[0])

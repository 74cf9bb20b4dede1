"""Tool calls: what a model may say, and how it comes back."""

import jsonschema
import numpy as np
import pytest

import keras_samplers as ks
from tests.support import array
from tests.support.answers import joined
from tests.support.assistants import (
    QUESTION,
    SHORT_TEMPLATE,
    TOOLS,
    actor,
    call,
    tagged,
    template,
    tool,
    turn,
)

pytestmark = pytest.mark.hub

NOTE = call("note", text='a "b"\n</tool_call>}é')
NOW = call("now")
DRAFT = "http://json-schema.org/draft-07/schema#"
NO_THINKING = {"enable_thinking": False}
HARD_PIECES = [
    '"',
    "\n",
    "\\",
    "</tool_call>",
    "<tool_call>",
    "</think>",
    "}",
    "é🦊",
    "a",
]
both_tag_kinds = pytest.mark.parametrize("special_tags", [False, True])


def random_call(rng):
    text = "".join(rng.choice(HARD_PIECES, rng.integers(5)))
    return [
        call("note", text=text),
        NOW,
        call(
            "add", a=int(rng.integers(-99, 99)), b=rng.normal(size=2).round(2).tolist()
        ),
        call("note_all", tags={text: True}),
    ][rng.integers(4)]


def written_by_transformers(source, message):
    """What the template writes for a reply, between the prompt and the end of turn."""
    from transformers.utils.chat_template_utils import render_jinja_template

    def render(messages, **options):
        return render_jinja_template([messages], TOOLS, None, source, **options)[0][0]

    reply = render([*QUESTION, message]).removeprefix(
        render(QUESTION, add_generation_prompt=True)
    )
    return reply.removesuffix("<|im_end|>\n").removesuffix("<|eot_id|>")


@pytest.mark.peers
@pytest.mark.templates
@both_tag_kinds
@pytest.mark.parametrize(
    "name", ["qwen2_5", "qwen3", "smollm3", "llama3_1", "llama3_2"]
)
def test_a_call_that_the_template_writes_comes_back(name, special_tags):
    source = template(name)
    rng = np.random.default_rng(len(name) + special_tags)
    is_llama = "llama" in name  # It writes one call, and no text beside it.
    for i in range(6):
        calls = [random_call(rng) for _ in range(1 if is_llama else 1 + i % 2)]
        text = "" if is_llama or i % 3 else "I will look."
        message = turn("assistant", text, tool_calls=calls)
        if name == "smollm3":  # Its template describes calls, and writes none.
            message["content"] = "\n".join([text, *map(tagged, calls)]).lstrip()
        script = written_by_transformers(source, message)
        run = actor("bytes", special_tags).saying(
            script, source, tools=TOOLS, by_letter=i == 5 and not special_tags
        )
        answer = run(details=True)
        assert (answer.text, answer.tool_calls) == (text, calls)
        assert answer.message == message
        assert answer.finish_reason == ks.FinishReason.STOP
        if i < 2:
            assert run() == script
            assert joined(run("stream", details=True)) == answer


def saying(script, special_tags=False, messages=QUESTION, **options):
    options = {"tools": TOOLS} | options
    return actor("bytes", special_tags).saying(
        script, SHORT_TEMPLATE, messages, **options
    )


@pytest.mark.slow
@pytest.mark.parametrize(("special_tags", "by_letter"), [(0, 0), (0, 1), (1, 0)])
def test_a_call_that_is_cut_short_is_no_call_and_leaks_no_tag(special_tags, by_letter):
    first = f"<think>\nso\n</think>\n\nWell.\n{tagged(NOTE)}"
    script = f"{first}\n{tagged(NOW)}"
    run = saying(script, bool(special_tags), by_letter=by_letter)
    whole = run(details=True)
    assert (whole.reasoning, whole.text, whole.tool_calls) == (
        "so",
        "Well.",
        [NOTE, NOW],
    )
    limits = list(range(1, len(whole.token_ids)))
    generator = actor("bytes", bool(special_tags)).generator
    options = {"inputs": [QUESTION] * len(limits), "max_new_tokens": limits}
    options |= {"tools": TOOLS, "batch_size": 32, "verbose": False}
    answers = generator.generate(**options, details=True)
    for answer, said in zip(answers, generator.generate(**options), strict=True):
        num_calls = said.startswith(first) + (said == script)
        assert answer.tool_calls == [NOTE, NOW][:num_calls]
        assert "Well.".startswith(answer.text.rstrip())
        assert "so".startswith(answer.reasoning or "")
        assert answer.message.get("tool_calls", []) == answer.tool_calls
    for limit in limits[::13]:
        pieces = run("stream", details=True, max_new_tokens=limit)
        assert joined(pieces) == answers[limit - 1]


def test_a_stream_gives_text_at_once_and_each_call_when_it_ends():
    run = saying(f"a <b>\n{tagged(NOW)}\n{tagged(NOTE)}", by_letter=True)
    pieces = list(run("stream", details=True))
    assert [piece.text for piece in pieces if piece.text] == ["a", " <b", ">"]
    assert [x.tool_calls for x in pieces if x.tool_calls] == [[NOW], [NOTE]]
    assert not pieces[-1].tool_calls
    assert "".join(run("stream")) == run()


@both_tag_kinds
@pytest.mark.parametrize(
    "bad_call",
    [call("nope"), call("add", a="x"), call("note", text=1, more=2), call("now", x=1)],
    ids=["name", "type", "extra", "arguments"],
)
def test_a_model_that_wants_a_bad_call_makes_a_valid_one(bad_call, special_tags):
    (made,) = saying(tagged(bad_call), special_tags)(details=True).tool_calls
    check_call(made, TOOLS)


def check_call(made, tools):
    schemas = {x["function"]["name"]: x["function"]["parameters"] for x in tools}
    schema = schemas[made["function"]["name"]] | {"additionalProperties": False}
    jsonschema.validate(made["function"]["arguments"], schema)


@both_tag_kinds
def test_tool_choice(special_tags):
    def calls(script, choice):
        run = saying(script, special_tags, chat_template_kwargs=NO_THINKING)
        answer = run(details=True, tool_choice=choice)
        return answer.text, [x["function"]["name"] for x in answer.tool_calls]

    two = f"{tagged(NOW)}\n{tagged(NOTE)}"
    assert calls("No.", "auto") == ("No.", [])
    assert calls(two + "\n", "auto") == ("", ["now", "note"])
    assert calls(two, "required") == ("", ["now", "note"])
    assert calls(two, "now") == ("", ["now"])
    assert calls("No.", {"type": "function", "function": {"name": "now"}}) == (
        "",
        ["now"],
    )
    text, names = calls("No.", "required")
    assert (text, len(names)) == ("", 1)
    text, names = calls(f"So {two}", "none")
    assert (text[:3], names) == ("So ", [])
    assert "<tool_call>" not in text


@both_tag_kinds
def test_a_forced_call_waits_for_a_thought_unless_thinking_is_off(special_tags):
    script = f"<think>hm</think>\n\n{tagged(NOW)}"
    answer = saying(script, special_tags, tool_choice="now")(details=True)
    assert (answer.reasoning, answer.tool_calls) == ("hm", [NOW])
    run = saying(
        script, special_tags, tool_choice="now", chat_template_kwargs=NO_THINKING
    )
    assert run().startswith("<tool_call>")


def test_a_tag_within_a_thought_opens_no_call():
    script = f"<think>Maybe {tagged(call('nope'))}?</think>No."
    answer = saying(script)(details=True)
    assert (answer.text, answer.tool_calls) == ("No.", [])
    assert answer.reasoning == f"Maybe {tagged(call('nope'))}?"


def test_the_letters_of_a_special_tag_are_text():
    script = f"<think>a</think>{tagged(NOW)}"
    answer = saying(script, special_tags=True, by_letter=True)(details=True)
    assert (answer.text, answer.reasoning, answer.tool_calls) == (script, None, [])


@pytest.mark.templates
@pytest.mark.parametrize(
    ("script", "text", "names"),
    [
        ('Hm. {"name": "now", "parameters": {}}', "Hm.", ["now"]),
        ('\n{"name": "now", "parameters": {}}', "", ["now"]),
        ('Use {"name": "Bob"}. {', 'Use {"name": "Bob"}. {', []),
        ('{"age": 3}', '{"age": 3}', []),
    ],
)
def test_other_json_is_no_bare_call(script, text, names):
    run = actor().saying(script, template("llama3_2"), tools=TOOLS)
    answer = run(details=True)
    assert answer.text == text
    assert [x["function"]["name"] for x in answer.tool_calls] == names
    assert joined(run("stream", details=True)) == answer


def test_a_stop_string_ends_text_and_no_call():
    stops = {"stop_strings": ['b"', "</tool_call>"]}
    run = saying(f'a b" c{tagged(NOW)}', by_letter=True, **stops)
    assert run() == "".join(run("stream")) == run(details=True).text == "a "
    run = saying(f"{tagged(NOTE)}\n{tagged(NOW)}", **stops)
    assert run(details=True).tool_calls == [NOTE]
    assert run() == "".join(run("stream")) == tagged(NOTE)


@pytest.mark.parametrize(
    "sampler",
    [ks.RandomSampler(temperature=30.0), ks.BeamSampler(2), ks.PromptLookupSampler()],
    ids=["random", "beam", "lookup"],
)
def test_any_sampler_makes_valid_calls_in_a_batch(sampler):
    tools = [
        tool("pick", n={"type": "integer", "minimum": 3, "maximum": 9}),
        tool(
            "say", [], word={"type": "string", "maxLength": 3}, loud={"type": "boolean"}
        ),
    ]
    saying("", tools=tools)
    answers = actor().generator.generate(
        [QUESTION, [turn("user", "and this one?")]] * 4,
        tools=tools,
        tool_choice="required",
        chat_template_kwargs=NO_THINKING,
        sampler=sampler,
        seed=0,
        details=True,
    )
    for answer in answers:
        assert answer.tool_calls
        for made in answer.tool_calls:
            check_call(made, tools)


def test_decode_and_score_see_the_tools():
    run = saying(tagged(NOW))
    answer = run(details=True)
    generator = actor().generator
    prompt = generator.tokenize(QUESTION, tools=TOOLS)
    assert len(prompt) == answer.prompt_length > len(generator.tokenize(QUESTION))
    result = run("decode")
    ids = array(result.token_ids)[0, 0, : int(result.lengths[0, 0])].tolist()
    assert ids == prompt + answer.token_ids
    score = generator.score(QUESTION, answer.token_ids, tools=TOOLS)
    assert score == pytest.approx(answer.score, abs=1e-3)
    assert generator.score(QUESTION, tagged(NOW), tools=TOOLS) > -5
    assert generator.score(QUESTION, tagged(NOW)) < -50


def test_a_reply_under_sentencepiece_keeps_its_spaces():
    script = f"the fox ran\n{tagged(NOW)}"
    for special_tags in (False, True):
        run = actor("pieces", special_tags).saying(script, SHORT_TEMPLATE, tools=TOOLS)
        answer = run(details=True)
        assert (answer.text, answer.tool_calls) == ("the fox ran", [NOW])


def test_only_a_forced_call_warns_at_the_limit():
    assert saying("Well, well.")(max_new_tokens=2) == "We"
    with pytest.warns(UserWarning, match="reached their length limit"):
        saying("", tool_choice="required")(max_new_tokens=2)


@pytest.mark.templates
def test_a_call_in_another_format_comes_back_as_text():
    script = '<|tool_call>call:note{text:<|"|>a<|"|>}<tool_call|>'
    run = actor().saying(script, template("gemma4"), tools=TOOLS)
    with pytest.warns(
        UserWarning, match="not checked, and come back as text"
    ) as caught:
        answer = run(details=True)
    assert (answer.text, answer.tool_calls) == (script, [])
    assert caught[0].filename.endswith("assistants.py")
    for choice in ("required", "note"):
        with pytest.raises(ValueError, match="`tool_choice` cannot force one"):
            run(tool_choice=choice)


def test_a_constraint_takes_the_place_of_calls_only_if_told_so():
    run = saying("no", constraint=ks.Choice(["yes", "no"]))
    with pytest.raises(ValueError, match='pass `tool_choice="none"`'):
        run()
    assert run(tool_choice="none") == "no"


def test_a_begun_reply_may_go_on_to_a_call_but_not_open_one():
    begun = [*QUESTION, turn("assistant", "Let me")]
    answer = saying(f" see.\n{tagged(NOW)}", messages=begun)(details=True)
    assert answer.text == " see."
    assert answer.message == turn("assistant", "Let me see.", tool_calls=[NOW])
    for text in ("<tool_call>\n", "So <tool"):
        with pytest.raises(ValueError, match="cannot open a call"):
            saying("", messages=[*QUESTION, turn("assistant", text)])


@pytest.mark.templates
def test_json_after_a_begun_text_is_no_bare_call():
    begun = [*QUESTION, turn("assistant", "He is:")]
    for script, text in [
        ('{"name": "Bob"}',) * 2,
        (' {"name": "now", "parameters": {}}', ""),
    ]:
        run = actor().saying(script, template("llama3_2"), begun, tools=TOOLS)
        answer = run(details=True)
        assert (answer.text, answer.tool_calls) == (text, [] if text else [NOW])


@pytest.mark.parametrize(
    "parameters",
    [
        None,
        {},
        {"type": "object"},
        {"properties": {}, "required": [], "$schema": DRAFT},
    ],
)
def test_a_tool_that_declares_no_arguments_takes_none(parameters):
    script = tagged(call("f", a=1))
    run = actor().saying(script, BARE_TEMPLATE, tools=with_parameters(parameters))
    assert run(details=True).tool_calls == [call("f")]


def with_parameters(parameters):
    return [{"name": "f", "parameters": parameters}]


BARE_TEMPLATE = SHORT_TEMPLATE.replace("tool.function.name", "tool")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": [*TOOLS, tool("now")]}, "a name of its own.*2 tools named 'now'"),
        (
            {"tools": [tool("f", a={"type": "text"})]},
            "tool 'f'.*`type` at #/properties/a",
        ),
        (
            {"tools": [tool("f", a={"type": "array", "uniqueItems": True})]},
            r"tool 'f'.*`uniqueItems`.*Remove it\.$",
        ),
        (
            {"tools": [*TOOLS, tool("f", a={"type": "text"})], "tool_choice": "now"},
            "tool 'f'",
        ),
        ({"tools": with_parameters({"type": "string"})}, "schema of an object"),
        ({"tools": with_parameters("{}")}, "schema of an object"),
        ({"tools": with_parameters({"a": {"type": "string"}})}, "under `properties`"),
        ({"tools": [{"name": "f", "input_schema": {}}]}, "`parameters`.*input_schema"),
        ({"tools": [{"type": "function"}]}, "must have a `name`"),
        ({"tools": [tool('a"b')]}, "no quote"),
        ({"tools": [{"name": "f", "description": {1j}}]}, "valid JSON"),
        ({"tools": TOOLS[0]}, "a list of dicts or functions"),
        ({"tools": ["now"]}, "dicts or functions that `def` has made"),
        ({"tools": with_parameters({"a": "string"})}, "under `properties`"),
        ({"chat_template_kwargs": {"documents": [object()]}}, "valid JSON"),
        ({"tools": TOOLS, "tool_choice": "any"}, "name of a tool.*tool_choice='any'"),
        ({"tools": TOOLS, "tool_choice": True}, "tool_choice=True"),
        ({"tool_choice": "required"}, "without `tools`"),
        ({"chat_template_kwargs": {"tools": []}}, "without `tools`"),
        ({"chat_template_kwargs": "x"}, "a dict of the template's variables"),
        ({"continue_final_message": True}, "last message is the assistant's text"),
        ({"continue_final_message": "no"}, "continue_final_message='no'"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    generator = actor().generator
    generator.chat_template = BARE_TEMPLATE
    with pytest.raises((TypeError, ValueError), match=message):
        generator.stream(QUESTION, **options)


def test_options_of_a_conversation_are_refused_for_a_text():
    for options in ({"tools": TOOLS}, {"chat_template_kwargs": {"enable_thinking": 0}}):
        with pytest.raises(
            ValueError, match=f"a conversation, for `{next(iter(options))}`"
        ):
            actor().generator.generate("is it?", **options)


@pytest.mark.templates
@pytest.mark.parametrize("name", ["gemma3", "phi3", "smollm2", "llama3"])
def test_a_template_that_ignores_tools_is_refused(name):
    generator = actor().generator
    generator.chat_template = template(name)
    with pytest.raises(ValueError, match="The chat template ignores `tools`"):
        generator.tokenize(QUESTION, tools=TOOLS)
    assert generator.tokenize(QUESTION, tools=[]) == generator.tokenize(QUESTION)


def test_a_variable_that_the_template_lacks_is_named():
    saying("")
    with pytest.warns(UserWarning, match="no variable `enable_thinkng`"):
        actor().generator.tokenize(QUESTION, chat_template_kwargs={"enable_thinkng": 0})

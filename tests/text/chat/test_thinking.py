"""Thoughts, and replies that are begun for the model."""

import keras
import pytest

import keras_samplers as ks
from tests.support.answers import joined
from tests.support.assistants import (
    QUESTION,
    SHORT_TEMPLATE,
    actor,
    checkpoint,
    template,
    turn,
)

pytestmark = pytest.mark.hub
both_tag_kinds = pytest.mark.parametrize("special_tags", [False, True])


@both_tag_kinds
@pytest.mark.parametrize(
    ("script", "reasoning", "text"),
    [
        ("<think>\nthe é\n\nfox\n</think>\n\n ran \n", "the é\n\nfox", " ran \n"),
        ("<think>a</think>  b", "a", "b"),
        ("\n<think></think>", "", ""),
        ("<think>a </thin b", "a </thin b", ""),
        (" <thin", None, " <thin"),
        ("Use <think>a</think> tags", None, "Use <think>a</think> tags"),
    ],
)
def test_a_thought_is_taken_out_of_the_text(script, reasoning, text, special_tags):
    for by_letter in {False, not special_tags}:
        run = actor("bytes", special_tags).saying(
            script, SHORT_TEMPLATE, by_letter=by_letter
        )
        answer = run(details=True)
        assert (answer.reasoning, answer.text) == (reasoning, text)
        assert answer.message["content"] == text
        assert answer.message.get("reasoning_content") == (reasoning or None)
        assert joined(run("stream", details=True)) == answer
        assert run() == "".join(run("stream")) == script


@pytest.mark.templates
@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("qwen3", "<think>\nso\n</think>\n\nyes"),
        ("smollm3", "<think>\nso\n</think>\nyes"),
        ("qwen3_thinking_2507", "so\n</think>\n\nyes"),  # Its prompt opens the thought.
        ("deepseek_r1_distill", "so\n</think>\n\nyes"),
        ("gemma4", "<|channel>thought\nso\n<channel|>yes"),
    ],
)
def test_the_tags_come_from_the_template(name, script):
    answer = actor().saying(script, template(name))(details=True)
    assert (answer.reasoning, answer.text) == ("so", "yes")


@pytest.mark.templates
def test_a_model_that_does_not_think_has_no_thought():
    answer = actor().saying("<think>a</think>b", template("qwen2_5"))(details=True)
    assert (answer.reasoning, answer.text) == (None, "<think>a</think>b")


def test_sentencepiece_keeps_the_space_after_a_special_tag():
    script = "<think> the fox</think> ran"
    run = actor("pieces", True).saying(script, SHORT_TEMPLATE)
    assert run().endswith("the fox</think> ran")
    assert "".join(run("stream")) == run()


@both_tag_kinds
def test_a_constraint_waits_for_the_thought(special_tags):
    verdict = ks.Concat(
        "<think>", ks.Until("</think>"), "\n\n", ks.Choice(["yes", "no"])
    )
    script = "<think>the fox é</think>\n\nno"
    run = actor("bytes", special_tags).saying(
        script + "pe", SHORT_TEMPLATE, constraint=verdict
    )
    answer = run(details=True)
    assert (answer.reasoning, answer.text) == ("the fox é", "no")
    assert joined(run("stream", details=True)) == answer
    assert run() == "".join(run("stream")) == script


@pytest.mark.templates
def test_a_constraint_that_closes_no_thought_gives_the_answer():
    run = actor().saying(
        "no", template("qwen3_thinking_2507"), constraint=ks.Regex("no")
    )
    answer = run(details=True)
    assert (answer.reasoning, answer.text) == (None, "no")


def test_a_stop_string_may_be_a_special_tag():
    script = "<think>a</think>b"
    run = actor("bytes", True).saying(script, SHORT_TEMPLATE, stop_strings="</think>")
    assert run() == "".join(run("stream")) == "<think>a"


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_a_begun_reply_is_continued(kind):
    messages = [*QUESTION, turn("assistant", "the", name="a")]
    run = actor(kind).saying(" fox ran", SHORT_TEMPLATE, messages)
    assert run() == "".join(run("stream")) == " fox ran"
    assert run(constraint=ks.Regex(" fox")) == " fox"
    answer = run(details=True)
    assert answer.message == turn("assistant", "the fox ran", name="a")
    assert joined(run("stream", details=True)) == answer
    generator = actor(kind).generator
    score = generator.score(messages, " fox ran")
    assert score == pytest.approx(sum(answer.token_log_probs[:-1]), abs=1e-4)
    new_turn = generator.tokenize(messages, continue_final_message=False)
    assert generator.detokenize(new_turn).endswith("theassistant\n")


@both_tag_kinds
def test_a_begun_thought_is_continued(special_tags):
    messages = [*QUESTION, turn("assistant", "<think>the")]
    run = actor("bytes", special_tags).saying(
        " fox</think>ran", SHORT_TEMPLATE, messages
    )
    answer = run(details=True)
    assert (answer.reasoning, answer.text) == (" fox", "ran")
    assert answer.message == turn("assistant", "<think>the fox</think>ran")


def test_a_space_that_the_template_trims_is_the_models_to_write():
    trimming = SHORT_TEMPLATE.replace("m.content", "m.content | trim")
    messages = [*QUESTION, turn("assistant", "the ")]
    answer = actor().saying(" fox", trimming, messages)(details=True)
    assert answer.message["content"] == "the fox"
    score = actor().generator.score(messages, "fox")
    assert score == pytest.approx(answer.token_log_probs[0], abs=1e-4)


def test_a_reply_that_the_template_leaves_out_cannot_be_continued():
    generator = actor().generator
    generator.chat_template = "{{ messages[0].content }}"
    with pytest.raises(ValueError, match="cannot be continued"):
        generator.tokenize([*QUESTION, turn("assistant", "the")])


def test_a_begun_reply_that_mentions_the_tag_is_no_thought():
    messages = [*QUESTION, turn("assistant", "Write <think>")]
    answer = actor().saying(" first.", SHORT_TEMPLATE, messages)(details=True)
    assert (answer.reasoning, answer.text) == (None, " first.")


@pytest.mark.templates
@pytest.mark.parametrize(
    ("name", "tag", "variables"),
    [
        ("qwen3", "<think>", {}),
        ("qwen3", "<think>", {"enable_thinking": False}),
        ("qwen3_thinking_2507", "<think>", {}),
        ("gemma4", "<|channel>thought", {}),
    ],
)
def test_a_begun_thought_is_opened_once(name, tag, variables):
    generator = actor().generator
    generator.chat_template = template(name)
    messages = [*QUESTION, turn("assistant", f"{tag}\nthe")]
    ids = generator.tokenize(messages, chat_template_kwargs=variables)
    header = "<|turn>model\n" if name == "gemma4" else "<|im_start|>assistant\n"
    expected = generator.tokenize(f"{header}{tag}\nthe")
    assert ids[-len(expected) :] == expected


@both_tag_kinds
@pytest.mark.parametrize("script", ["so</think>\n\nno", "<think>so</think>\n\nno"])
def test_all_that_a_constraint_waits_out_is_the_thought(script, special_tags):
    verdict = ks.Concat(ks.Until("</think>"), "\n\n", ks.Choice(["yes", "no"]))
    run = actor("bytes", special_tags).saying(
        script, SHORT_TEMPLATE, constraint=verdict
    )
    answer = run(details=True)
    assert (answer.reasoning.removeprefix("<think>" * special_tags), answer.text) == (
        "so",
        "no",
    )
    assert joined(run("stream", details=True)) == answer


def test_the_special_tags_of_a_plain_tokenizer_are_found():
    from tokenizers import Tokenizer

    script_model = actor("bytes", True)
    script_model.saying("<think>a</think>b", SHORT_TEMPLATE)
    tokenizer = Tokenizer.from_str(checkpoint("bytes", True).files["tokenizer.json"])
    model = keras.Sequential([script_model.generator.model])
    generator = ks.Generator(model, tokenizer)
    generator.chat_template = SHORT_TEMPLATE
    answer = generator.generate(
        QUESTION, sampler="greedy", details=True, max_new_tokens=9
    )
    assert (answer.reasoning, answer.text) == ("a", "b")
    assert tokenizer.token_to_id("<think>") not in generator.tokenize(
        [turn("user", "<think>")]
    )

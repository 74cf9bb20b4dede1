"""The constraints that a file needs for the calls of its tools."""

import dataclasses

from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints.tool_calls import ToolCalls
from keras_samplers.litert.export.options import ExportOptions
from keras_samplers.models.pipeline import Pipeline
from keras_samplers.text.chat import format_probe, grammars, tools
from keras_samplers.text.chat.grammars import Thought
from keras_samplers.text.chat.options import THINKING_SWITCHES
from keras_samplers.text.chat.prompt import ChatPrompt
from keras_samplers.text.generate_inputs import require_tokenizer

_QUESTION = [{"role": "user", "content": "Hello."}]


def for_file(pipeline: Pipeline, options: ExportOptions) -> list[ToolCalls]:
    """One for each `tool_choice`, and each way in which a prompt may leave a thought.

    Those for a new turn with the template's defaults come first.
    """
    chat = options.chat
    choices = _choices(options)
    if not chat.tools:
        return []
    tokenizer = require_tokenizer(pipeline.tokenizer, "tools", "tools")
    reply_format = format_probe.learn(chat.require_template(), tokenizer.named_tokens)
    new_turns = [
        ChatPrompt(
            _QUESTION, tokenizer, dataclasses.replace(chat, variables=x)
        ).thought()
        for x in THINKING_SWITCHES
    ]
    thoughts = [
        *new_turns,
        Thought.OVER,
        *([Thought.OPEN] if reply_format.thinking else []),
    ]
    if reply_format.calls is None:
        for choice in [tools.ToolChoice()] if options.tool_choice is None else choices:
            grammars.report_unknown_format(
                dataclasses.replace(chat, tool_choice=choice), 4
            )
        return []
    all_grammars = [
        grammars.grammar_for(
            dataclasses.replace(chat, tool_choice=choice), reply_format, thought
        )
        for thought in thoughts
        for choice in choices
        if thought in new_turns or not choice.rule.forces_call
    ]
    return [ToolCalls(grammar) for grammar in dict.fromkeys(all_grammars) if grammar]


def _choices(options: ExportOptions) -> list[tools.ToolChoice]:
    value = options.tool_choice
    if value is None:
        return tools.all_choices(options.chat.tools)
    values = value if checks.is_list(value) else [value]
    if not values:
        raise ValueError(complaint("tool_choice", "a list that is not empty", value))
    return [tools.read_choice(item, options.chat.tools) for item in values]

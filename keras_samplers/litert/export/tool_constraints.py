"""The constraints that a file needs for the calls of its tools."""

import dataclasses

from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints.tool_calls import ToolCalls
from keras_samplers.litert.export.options import ExportOptions
from keras_samplers.models.pipeline import Pipeline
from keras_samplers.text.chat import format_probe, grammars, tools
from keras_samplers.text.chat.grammars import Thought
from keras_samplers.text.chat.options import THINKING_SWITCHES, ChatOptions
from keras_samplers.text.chat.prompt import ChatPrompt
from keras_samplers.text.generate_inputs import require_tokenizer
from keras_samplers.text.tokenizer import Tokenizer

_QUESTION = [{"role": "user", "content": "Hello."}]


def for_file(pipeline: Pipeline, options: ExportOptions) -> list[ToolCalls]:
    """One for each `tool_choice`, and each point at which a reply may start.

    Those for a new turn with the template's defaults come first. A SavedModel has no
    manifest to choose by, so it gets only the very first.
    """
    chats = [
        dataclasses.replace(options.chat, tool_choice=x) for x in _choices(options)
    ]
    if not options.chat.tools:
        return []
    tokenizer = require_tokenizer(pipeline.tokenizer, "tools", "tools")
    reply_format = format_probe.learn(
        chats[0].require_template(), tokenizer.named_tokens
    )
    new_turns = [
        _thought_in_new_turn(chats[0], x, tokenizer) for x in THINKING_SWITCHES
    ]
    if reply_format.calls is None:
        for chat in chats[:1] if options.tool_choice is None else chats:
            grammars.report_unknown_format(chat, stacklevel=4)
        return []

    all_grammars = [
        grammars.grammar_for(chat, reply_format, thought, is_begun=False)
        for thought in new_turns
        for chat in chats
    ]
    begun_turns = (
        [Thought.OVER, Thought.OPEN] if reply_format.thinking else [Thought.OVER]
    )
    all_grammars += [
        grammars.grammar_for(chat, reply_format, thought, is_begun=True)
        for thought in begun_turns
        for chat in chats
        if not chat.tool_choice.rule.forces_call
    ]
    constraints = [ToolCalls(x) for x in dict.fromkeys(all_grammars) if x is not None]
    return constraints if options.is_litert else constraints[:1]


def _thought_in_new_turn(
    chat: ChatOptions, variables: dict[str, bool], tokenizer: Tokenizer
) -> Thought:
    chat = dataclasses.replace(chat, variables=variables)
    return ChatPrompt(_QUESTION, tokenizer, chat).thought()


def _choices(options: ExportOptions) -> list[tools.ToolChoice]:
    value = options.tool_choice
    if value is None:
        return tools.all_choices(options.chat.tools)
    values = value if checks.is_list(value) else [value]
    if not values or (len(values) > 1 and not options.is_litert):
        expected = "one value, or for LiteRT a list that is not empty"
        raise ValueError(complaint("tool_choice", expected, value))
    return [tools.read_choice(item, options.chat.tools) for item in values]

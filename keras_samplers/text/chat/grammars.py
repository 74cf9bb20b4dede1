"""Chooses the grammar that a reply must follow, from the tools and the template."""

import enum
import warnings

from keras_samplers.constraints.tool_calls import CallRule, ReplyGrammar
from keras_samplers.text.chat.format_probe import ReplyFormat
from keras_samplers.text.chat.options import ChatOptions


class Thought(enum.Enum):
    """How far a prompt has taken the thought of the coming reply."""

    POSSIBLE = enum.auto()  # The model may open one.
    SKIPPED = enum.auto()  # The template has written an empty one.
    OPEN = enum.auto()
    OVER = enum.auto()  # The answer has begun, or the model does not think.


def grammar_for(
    options: ChatOptions, reply_format: ReplyFormat, thought: Thought, is_begun: bool
) -> ReplyGrammar | None:
    """The valid replies, or `None` without tools or a known format for their calls.

    `is_begun` says that the reply continues some text.
    """
    if not options.tools or reply_format.calls is None:
        return None
    rule, name = options.tool_choice
    schemas = [tool.schema for tool in options.tools]
    skips_thought = thought is Thought.SKIPPED and rule.forces_call
    may_think = thought is not Thought.OVER and not skips_thought
    return ReplyGrammar(
        tools=tuple(schema for schema in schemas if name in (None, schema.name)),
        call_format=reply_format.calls,
        rule=rule,
        thinking=reply_format.thinking if may_think else None,
        in_thought=thought is Thought.OPEN,
        # Elsewhere it makes no difference, and one table then serves both cases.
        follows_text=is_begun and reply_format.calls.is_bare and not rule.forces_call,
    )


def report_unknown_format(options: ChatOptions, stacklevel: int) -> None:
    """For tools whose calls have no grammar: raises if one is forced, or else warns."""
    reason = "This chat template writes tool calls in a format that is not plain JSON"
    if options.tool_choice.rule.forces_call:
        raise ValueError(
            f"{reason}, so `tool_choice` cannot force one. "
            f"Received: tool_choice={str(options.tool_choice)!r}"
        )
    consequence = "they are not checked, and come back as text"
    if options.tool_choice.rule is CallRule.NONE:
        consequence = "`tool_choice` cannot ban them, and they come back as text"
    warnings.warn(f"{reason}, so {consequence}.", stacklevel=stacklevel + 1)

"""Settles, for each conversation of a call, between its tools and its constraint."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from keras_samplers.constraints.tool_calls import CallRule
from keras_samplers.text.chat import grammars
from keras_samplers.text.chat.options import ChatOptions
from keras_samplers.text.generate_inputs import Inputs


def settle_replies(
    inputs: Inputs,
    chat: ChatOptions,
    constraint_configs: Iterable[dict[str, Any] | None],
) -> Inputs:
    """`inputs`, in which only the replies without a user's constraint have a grammar.

    Args:
        inputs: The call's prompts.
        chat: Its tools.
        constraint_configs: The config of each prompt's constraint, or `None`.
    """
    if not inputs.replies:
        return inputs
    configs = list(constraint_configs)
    has_constraint = any(config is not None for config in configs)
    if chat.tools and has_constraint and chat.tool_choice.rule is not CallRule.NONE:
        raise ValueError(
            "A reply follows either a `constraint` or the schemas of `tools`. With "
            'both, pass `tool_choice="none"`. '
            f"Received: tool_choice={str(chat.tool_choice)!r}"
        )
    if chat.tools and not has_constraint and inputs.replies[0].grammar is None:
        grammars.report_unknown_format(chat, stacklevel=4)
    replies = [
        reply if config is None else reply.under(config)
        for reply, config in zip(inputs.replies, configs, strict=True)
    ]
    return dataclasses.replace(inputs, replies=replies)

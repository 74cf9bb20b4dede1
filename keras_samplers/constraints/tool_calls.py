"""`ToolCalls`: the private constraint on a reply that may think, and call tools."""

import dataclasses
import enum
import functools
import hashlib
import json
from typing import Any, NamedTuple

from keras_samplers.arguments import size_limits
from keras_samplers.constraints import characters, composition
from keras_samplers.constraints.automaton import Automaton
from keras_samplers.constraints.composition import Pieces, text_without, until
from keras_samplers.constraints.constraint import Constraint
from keras_samplers.constraints.expressions import (
    ANYTHING,
    EPSILON,
    Expression,
    byte_in,
    complement,
    intersection,
    literal,
    optional,
    repeat,
    sequence,
    union,
)
from keras_samplers.constraints.json_schema import JsonSchema
from keras_samplers.datatypes.reply_format import WHITESPACE, CallFormat, ThinkingTags

_MOST_NEWLINES = 2  # Between a thought and a call that must follow it.


class CallRule(enum.StrEnum):
    """How many calls a reply has."""

    AUTO = "auto"  # Any number, after any text.
    REQUIRED = "required"  # At least one, and no text.
    ONE = "one"  # Exactly one, and no text.
    NONE = "none"

    @property
    def forces_call(self) -> bool:
        """Whether each valid reply has a call."""
        return self in (CallRule.REQUIRED, CallRule.ONE)


class ToolSchema(NamedTuple):
    """A tool's name, and the schema of its arguments as JSON text."""

    name: str
    arguments: str


@dataclasses.dataclass(frozen=True)
class ReplyGrammar:
    """Which replies are valid.

    Attributes:
        tools: Those that may be called.
        call_format: How the model writes a call.
        rule: How many calls there are.
        thinking: The tags of a thought that may come first, if one may.
        in_thought: Whether the prompt has opened that thought already.
        follows_text: Whether the prompt has begun the answer.
    """

    tools: tuple[ToolSchema, ...]
    call_format: CallFormat
    rule: CallRule
    thinking: ThinkingTags | None
    in_thought: bool
    follows_text: bool

    @property
    def triggers(self) -> list[str]:
        """The texts that open a call after free text.

        Prose may hold other JSON with a `name`. So a bare call needs its whole header
        there, and the format's `opening` is enough only at the start of an answer.
        """
        if not self.call_format.is_bare:
            return [self.call_format.opening]
        return [self.call_format.header(tool.name) for tool in self.tools]


class ToolCalls(Constraint):
    """Allows the replies of a `ReplyGrammar`, and writes their forced text fast."""

    _size_advice = "Use fewer tools, or simpler arguments."

    def __init__(self, grammar: ReplyGrammar) -> None:
        super().__init__(fast_forward=True)
        self.grammar = grammar

    def get_config(self) -> dict[str, Any]:
        """What an app chooses by in a file's manifest, and a digest of the rest."""
        grammar = self.grammar
        thought = "possible" if grammar.thinking else "none"
        content = [sorted(grammar.tools), grammar.call_format, grammar.thinking]
        return {
            "tool_choice": grammar.rule.value,
            "tool_names": sorted(tool.name for tool in grammar.tools),
            "thought": "open" if grammar.in_thought else thought,
            "follows_text": grammar.follows_text,
            "digest": hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32],
        }

    def __repr__(self) -> str:
        return f"the calls of {len(self.grammar.tools)} tools"

    def _literals(self) -> list[str]:
        call_format = self.grammar.call_format
        return [call_format.head, call_format.tail, *(self.grammar.thinking or ())]

    def _build(
        self, special_tokens: tuple[str, ...], unrolled_limits: frozenset[int]
    ) -> Automaton:
        return composition.compose(
            [arguments_constraint(tool) for tool in self.grammar.tools],
            lambda pieces: _Expressions(self.grammar, pieces).reply(),
            special_tokens,
            unrolled_limits,
        )


class _Arguments(JsonSchema):
    """An object that declares properties gets no others, unless its schema asks."""

    _closes_declared_objects = True


@functools.lru_cache(maxsize=size_limits.CACHED_TOOLS)
def arguments_constraint(tool: ToolSchema) -> JsonSchema:
    """The constraint on a tool's arguments. An error names the tool."""
    try:
        return _Arguments(tool.arguments)
    except ValueError as error:
        reason = str(error).replace(", or pass `strict=False`", "")
        raise ValueError(
            f"The `parameters` of the tool {tool.name!r} are refused. {reason}"
        ) from None


class _Expressions:
    """Builds the expression of a grammar, from those of its tools' arguments."""

    def __init__(self, grammar: ReplyGrammar, pieces: Pieces) -> None:
        self._grammar = grammar
        self._format = grammar.call_format
        self._literal = pieces.literal
        names = [tool.name for tool in grammar.tools]
        self._arguments = dict(zip(names, pieces.parts, strict=True))
        self._blank = repeat(byte_in(characters.set_of(WHITESPACE)))

    def reply(self) -> Expression:
        """Matches a whole reply: any thought, and then the answer."""
        grammar = self._grammar
        if grammar.rule is CallRule.NONE:
            answer = self._answer_without_calls()
        elif grammar.rule is CallRule.AUTO:
            answer = self._free_answer()
        else:
            answer = self._forced_answer()
        if grammar.thinking is None:
            return answer
        opening = self._literal(grammar.thinking.opening)
        closing = self._literal(grammar.thinking.closing)
        if grammar.rule.forces_call:
            newlines = repeat(self._literal("\n"), 0, _MOST_NEWLINES)
            from_thought = sequence(until(closing), newlines, answer)
        else:
            opening = sequence(self._blank, opening)
            from_thought = union(
                [text_without(closing), sequence(until(closing), answer)]
            )
        if grammar.in_thought:
            return from_thought
        return union(
            [sequence(opening, from_thought), _not_beginning_with(opening, answer)]
        )

    def _forced_answer(self) -> Expression:
        return sequence(self._call(), self._after_call())

    def _free_answer(self) -> Expression:
        """Matches free text, which calls may follow once one is opened."""
        triggers = self._grammar.triggers
        any_trigger = union(map(self._literal, triggers))
        options = [text_without(any_trigger)]
        options += [
            sequence(
                until(self._literal(trigger), any_trigger),
                self._call(after=trigger),
                self._after_call(),
            )
            for trigger in triggers
        ]
        if self._grammar.follows_text or not self._format.is_bare:
            return union(options)
        at_once = sequence(self._blank, self._forced_answer())
        return union([at_once, self._not_opening_at_once(union(options))])

    def _answer_without_calls(self) -> Expression:
        """A model that is denied a special tag must not write its letters instead."""
        triggers = self._grammar.triggers
        letters = union(literal(trigger.encode()) for trigger in triggers)
        return self._not_opening_at_once(text_without(letters))

    def _not_opening_at_once(self, answers: Expression) -> Expression:
        if self._grammar.follows_text:
            return answers
        opening = sequence(self._blank, self._literal(self._format.opening))
        return _not_beginning_with(opening, answers)

    def _call(self, after: str = "") -> Expression:
        """Matches the rest of any one call that begins with the text `after`."""
        return union(
            sequence(
                self._literal(header.removeprefix(after)),
                arguments,
                self._literal(self._format.tail),
            )
            for name, arguments in self._arguments.items()
            if (header := self._format.header(name)).startswith(after)
        )

    def _after_call(self) -> Expression:
        """Matches any further calls. A newline alone commits the model to none."""
        if self._grammar.rule is CallRule.ONE or self._format.separator is None:
            return EPSILON
        gap = optional(self._literal(self._format.separator or "\n"))
        return sequence(repeat(sequence(gap, self._call())), gap)


def _not_beginning_with(beginning: Expression, texts: Expression) -> Expression:
    """Matches those of `texts` that do not start with `beginning`."""
    return intersection(texts, complement(sequence(beginning, ANYTHING)))

"""`Concat`: constraints and literal texts, one after another."""

import functools
import reprlib
from typing import Any, Self, TypeAlias

from keras_samplers.arguments import checks, size_limits
from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints import composition
from keras_samplers.constraints.automaton import Automaton
from keras_samplers.constraints.choice import Choice
from keras_samplers.constraints.constraint import Constraint
from keras_samplers.constraints.expressions import Expression, sequence
from keras_samplers.constraints.json_schema import JsonSchema
from keras_samplers.constraints.regex import Regex
from keras_samplers.constraints.until import Until

Part: TypeAlias = Constraint | str


class Concat(Constraint):
    r"""The generated text must be several parts, one after another.

    Args:
        *parts: Each is a constraint, or a literal text. Where a literal spells a
            special token, the model must write that token.
        fast_forward: Whether to write all forced text in its longest tokens. Otherwise
            that holds only within the parts that ask for it.

    Example:

    >>> verdict = ks.Concat(ks.Until("</think>"), "\n\n", ks.Choice(["yes", "no"]))
    >>> verdict.matches("<think>Snow is white.</think>\n\nyes")
    True
    """

    _size_advice = "Use fewer or smaller parts."

    def __init__(self, *parts: Part, fast_forward: bool = False) -> None:
        super().__init__(fast_forward=fast_forward)
        if not parts:
            raise ValueError(
                complaint("parts", "at least one constraint or text", parts)
            )
        self._parts = tuple(map(_checked_part, parts))
        self._automaton = self._build((), frozenset())

    @property
    def parts(self) -> list[Part]:
        """A copy of the list of parts."""
        return list(self._parts)

    def get_config(self) -> dict[str, Any]:
        parts = [
            part if isinstance(part, str) else {_kind_of(part): part.get_config()}
            for part in self._parts
        ]
        return {"parts": parts} | super().get_config()

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        options = dict(config)
        return cls(*map(_part_from_config, options.pop("parts")), **options)

    def __repr__(self) -> str:
        arguments = [
            reprlib.repr(part) if isinstance(part, str) else repr(part)
            for part in self._parts
        ]
        if self._fast_forward:
            arguments.append("fast_forward=True")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _literals(self) -> list[str]:
        return [
            text
            for part in self._parts
            for text in ([part] if isinstance(part, str) else part._literals())
        ]

    def _build(
        self, special_tokens: tuple[str, ...], unrolled_limits: frozenset[int]
    ) -> Automaton:
        return _automaton_of(self._parts, special_tokens, unrolled_limits)


_KINDS: dict[str, type[Constraint]] = {
    kind.__name__: kind for kind in (Choice, Concat, JsonSchema, Regex, Until)
}


def _checked_part(part: object) -> Part:
    if isinstance(part, str):
        return checks.unicode_text("parts", part)
    if not (isinstance(part, Constraint) and isinstance(part, tuple(_KINDS.values()))):
        expected = "constraints and texts, each as an argument of its own"
        raise TypeError(complaint("parts", expected, part))
    return part


def _kind_of(part: Constraint) -> str:
    return next(name for name, kind in _KINDS.items() if isinstance(part, kind))


def _part_from_config(config: str | dict[str, Any]) -> Part:
    """A literal is stored as itself, and a constraint as `{class name: config}`."""
    if isinstance(config, str):
        return config
    if not (
        isinstance(config, dict) and len(config) == 1 and config.keys() <= {*_KINDS}
    ):
        expected = f"texts, and configs under one of the keys {list(_KINDS)}"
        raise ValueError(complaint("parts", expected, config))
    ((name, part_config),) = config.items()
    return _KINDS[name].from_config(part_config)


@functools.lru_cache(maxsize=size_limits.CACHED_AUTOMATA)
def _automaton_of(
    parts: tuple[Part, ...],
    special_tokens: tuple[str, ...],
    unrolled_limits: frozenset[int],
) -> Automaton:
    def combine(pieces: composition.Pieces) -> Expression:
        expressions = iter(pieces.parts)
        return sequence(
            *(
                pieces.literal(x) if isinstance(x, str) else next(expressions)
                for x in parts
            )
        )

    constraints = [part for part in parts if isinstance(part, Constraint)]
    return composition.compose(constraints, combine, special_tokens, unrolled_limits)

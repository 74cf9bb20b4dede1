"""The base class of all constraints."""

import reprlib
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints.automaton import Automaton
from keras_samplers.constraints.token_table import table_for
from keras_samplers.constraints.vocabulary import Vocabulary

if TYPE_CHECKING:
    from keras_samplers.logits.logits_processor import LogitsProcessor


class Constraint:
    """A rule that generated text must follow.

    It is a `Regex`, a `Choice`, a `JsonSchema`, an `Until`, or a `Concat` of these.
    Pass one as `constraint=` to a `Generator`. A sequence that then ends with
    `FinishReason.STOP` is valid. A constraint does not depend on a vocabulary, so it
    works with every model. It is read-only, and two constraints with the same config
    are equal.

    Args:
        fast_forward: Where only one text can follow, such as the name of a property,
            write it in the longest tokens that spell it, and let the speculative
            samplers draft those. By default every spelling stays open.
    """

    # A subclass builds this in its constructor, for texts without special tokens.
    _automaton: Automaton
    # What an error suggests if the constraint's token table is too large.
    _size_advice: str = "Make it shorter."

    def __init__(self, *, fast_forward: bool = False) -> None:
        self._fast_forward = checks.flag("fast_forward", fast_forward)

    @property
    def fast_forward(self) -> bool:
        """Whether forced text is written in its longest tokens."""
        return self._fast_forward

    def matches(self, text: str | bytes) -> bool:
        """Whether `text` is complete and valid, by the automaton that decoding uses.

        Example:

        >>> ks.Regex("a+b").matches("aab"), ks.Regex("a+b").matches("aa")
        (True, False)
        """
        if not isinstance(text, str | bytes):
            raise TypeError(complaint("text", "a string", text))
        data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
        return self._automaton.matches(data)

    def bind(
        self,
        token_bytes: Sequence[bytes | None],
        stop_token_ids: int | Iterable[int] | None = None,
    ) -> "LogitsProcessor":
        """Makes a processor for a sampler's `processors`, to use with no `Generator`.

        Args:
            token_bytes: The bytes that each id adds to a text; `None` for a special
                token.
            stop_token_ids: The ids that end a text. They are allowed only where the
                text is complete.

        Example:

        >>> processor = ks.Regex("ab?").bind([None, b"a", b"b"], stop_token_ids=[0])
        >>> sampler = ks.RandomSampler(processors=[processor])
        >>> sampler.distribution(logits=[0.0, 0.0, 0.0], history=[1]).numpy()
        array([0.5, 0. , 0.5], dtype=float32)
        """
        # Imported here because it starts Keras, which nothing else in this class needs.
        from keras_samplers.logits.bound_constraint import BoundConstraint

        spellings = _check_token_bytes(token_bytes)
        stop_ids = _check_stop_ids(stop_token_ids, len(spellings))
        # A stop id may lie beyond `token_bytes`. The ids up to it are special tokens.
        padding = [b""] * (max(stop_ids, default=-1) + 1 - len(spellings))
        table = table_for(self, Vocabulary(spellings + padding), stop_ids)
        return BoundConstraint(table, self, spellings, stop_ids)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, in a form that JSON can hold."""
        # Left out when it is off, to equal the configs in files that predate it.
        return {"fast_forward": True} if self._fast_forward else {}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Makes a new constraint from the result of `get_config`."""
        return cls(**config)

    def _literals(self) -> list[str]:
        """The texts in it that stand for a special token where they spell one."""
        return []

    def _build(
        self, special_tokens: tuple[str, ...], unrolled_limits: frozenset[int]
    ) -> Automaton:
        """The automaton for a vocabulary, or for a constraint that holds this one.

        Args:
            special_tokens: Those that `_literals` spell. See `byte_codes.py`.
            unrolled_limits: The values of `maxLength` that must not use the counter.
        """
        return self._automaton

    def _automaton_for(
        self,
        special_tokens: tuple[str, ...],
        unrolled_limits: frozenset[int] = frozenset(),
    ) -> Automaton:
        """As `_build`, with the effect of `fast_forward`."""
        automaton = self._build(special_tokens, unrolled_limits)
        return automaton.fast_forwarding() if self._fast_forward else automaton

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[object, ...]]:
        return self.from_config, (self.get_config(),)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Constraint):
            return NotImplemented
        return self.get_config() == other.get_config()

    def __hash__(self) -> int:
        return hash(repr(self.get_config()))

    def __repr__(self) -> str:
        first_argument = next(iter(self.get_config().values()))
        keyword = ", fast_forward=True" if self._fast_forward else ""
        return f"{type(self).__name__}({reprlib.repr(first_argument)}{keyword})"


def _check_token_bytes(value: object) -> list[bytes]:
    """Checks the argument `token_bytes`, and gives each special token empty bytes."""
    if not checks.is_list(value) or not all(
        isinstance(token, bytes | None) for token in value
    ):
        expected = "a list with the `bytes` of each id, or None for a special token"
        raise TypeError(complaint("token_bytes", expected, value))
    return [token or b"" for token in value]


def _check_stop_ids(value: object, vocab_size: int) -> list[int]:
    """Checks the argument `stop_token_ids`. A huge id would need a huge table."""
    ids = [value] if checks.is_integer(value) else value
    stop_ids = checks.id_list("stop_token_ids", ids) or []
    if max(stop_ids, default=-1) >= 2 * vocab_size + 2**16:
        expected = f"near the vocabulary's {vocab_size} ids"
        raise ValueError(complaint("stop_token_ids", expected, value))
    return stop_ids

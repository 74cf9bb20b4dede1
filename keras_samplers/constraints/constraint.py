"""The base class of regexes, choices and schemas."""

import reprlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from keras_samplers._checks import complaint
from keras_samplers.constraints.automaton import Automaton

if TYPE_CHECKING:
    from keras_samplers.logits.logits_processor import LogitsProcessor


class Constraint:
    """A rule that generated text must follow: a `Regex`, `Choice` or `JsonSchema`.

    Pass one as `constraint=` to a `Generator`. A sequence that then ends with
    `FinishReason.STOP` is valid. A constraint knows no vocabulary, so one serves every
    model. It is read-only, and equal to any other with the same config.
    """

    _automaton: Automaton
    _advice = "Make it shorter."  # For an error about its size.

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
        self, token_bytes: Sequence[bytes | None], stop_token_ids: Any = None
    ) -> "LogitsProcessor":
        """A processor for a sampler's `processors`, for use without a `Generator`.

        Args:
            token_bytes: What each id adds to a text; `None` for a special token.
            stop_token_ids: The ids that end a text, which are allowed where it is
                complete.

        Example:

        >>> processor = ks.Regex("ab?").bind([None, b"a", b"b"], stop_token_ids=[0])
        >>> sampler = ks.RandomSampler(processors=[processor])
        >>> sampler.distribution(logits=[0.0, 0.0, 0.0], history=[1]).numpy()
        array([0.5, 0. , 0.5], dtype=float32)
        """
        from keras_samplers.constraints.bound import BoundConstraint

        return BoundConstraint(self, token_bytes, stop_token_ids)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, in a form that JSON can hold."""
        raise NotImplementedError

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Makes a new constraint from the result of `get_config`."""
        return cls(**config)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_config, (self.get_config(),)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Constraint):
            return NotImplemented
        return self.get_config() == other.get_config()

    def __hash__(self) -> int:
        return hash(repr(self.get_config()))

    def __repr__(self) -> str:
        first = next(iter(self.get_config().values()))
        return f"{type(self).__name__}({reprlib.repr(first)})"

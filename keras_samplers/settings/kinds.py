"""The kinds of value that a setting can take, each with its range and its check."""

import abc
import dataclasses
import math
from typing import Any

from keras_samplers.arguments import checks


class Kind(abc.ABC):
    """A type of value, with its range."""

    @abc.abstractmethod
    def check(self, name: str, value: object) -> object:
        """Returns `value` as plain Python data, or raises an error that says `name`."""

    def token_ids(self, value: Any) -> list[int]:
        """The token ids in a checked value, which must lie within the vocabulary."""
        return []


@dataclasses.dataclass(frozen=True)
class Number(Kind):
    """A finite float from `low` to `high`."""

    low: float = -math.inf
    high: float = math.inf
    excludes_low: bool = False
    excludes_high: bool = False

    def check(self, name: str, value: object) -> float:
        number = checks.number(
            name, value, self.low, self.high, above=self.excludes_low
        )
        if self.excludes_high and number == self.high:
            bracket = "(" if self.excludes_low else "["
            expected = f"a number in {bracket}{self.low:g}, {self.high:g})"
            raise ValueError(checks.complaint(name, expected, value))
        return number


@dataclasses.dataclass(frozen=True)
class Integer(Kind):
    """An integer from `low` to `high`, both included."""

    low: int
    high: int = checks.INT32_MAX

    def check(self, name: str, value: object) -> int:
        return checks.integer(name, value, self.low, self.high)


class Seed(Kind):
    """An integer of any size and sign."""

    def check(self, name: str, value: object) -> int | None:
        return checks.seed(value)


class Boolean(Kind):
    """`True` or `False`."""

    def check(self, name: str, value: object) -> bool:
        return checks.flag(name, value)


class OneOf(Kind):
    """One of a few words or booleans."""

    def __init__(self, *options: bool | str) -> None:
        self.options = options

    def check(self, name: str, value: object) -> bool | str:
        return checks.choice(name, value, self.options)


class TokenId(Kind):
    """One token id."""

    def check(self, name: str, value: object) -> int:
        return checks.integer(name, value, 0)

    def token_ids(self, value: int) -> list[int]:
        return [value]


@dataclasses.dataclass(frozen=True)
class TokenIds(Kind):
    """A list of token ids."""

    may_be_empty: bool = True

    def check(self, name: str, value: object) -> list[int] | None:
        if self.may_be_empty:
            return checks.id_list(name, value)
        return checks.nonempty_id_list(name, value)

    def token_ids(self, value: list[int]) -> list[int]:
        return list(value)


class TokenSequences(Kind):
    """A list of lists of token ids, none of them empty."""

    def check(self, name: str, value: object) -> list[list[int]] | None:
        return checks.id_lists(name, value)

    def token_ids(self, value: list[list[int]]) -> list[int]:
        return [token_id for sequence in value for token_id in sequence]


class TokenBiases(Kind):
    """A dict from token id to a number."""

    def check(self, name: str, value: object) -> dict[int, float] | None:
        return checks.id_to_bias(name, value)

    def token_ids(self, value: dict[int, float]) -> list[int]:
        return list(value)


class Instance(Kind):
    """An object of a class that needs Keras, which the sampler checks itself."""

    def check(self, name: str, value: object) -> object:
        return value

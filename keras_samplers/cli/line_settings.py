"""The settings of each line: the flags, amended by its `settings_override`."""

import argparse
import functools
import json
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import keras_samplers as ks
from keras_samplers import _checks
from keras_samplers._checks import complaint
from keras_samplers.cli import constraint_flags, flags, sampler_choice
from keras_samplers.cli.files.fields import OVERRIDE, Prompt

_OPTIONS = ("max_length", "max_new_tokens", "stop_strings", "strip_prompt")
# The mode belongs to the whole run.
_SETTINGS = [x for x in flags.SETTINGS if x not in ("jit_compile", "run_eagerly")]
_KEYS = ("sampler", *_OPTIONS, *constraint_flags.KINDS, *_SETTINGS)
_PROMPTS, _ROWS = 32, 64  # The most in a batch, by default.


class Stored(NamedTuple):
    """A sampler that came with a model."""

    sampler: Any
    stop_strings: list[str] | None  # Those of the checkpoint's config.


class Line(NamedTuple):
    sampler: Any
    options: dict[str, Any]  # Arguments of `Generator.generate`.
    seed: int | None  # The line's own.
    constraint: Any = None


class LineSettings:
    """An override acts as if its settings had been given as flags, in their place.

    Args:
        args: The flags.
        saved: The `Stored` sampler of a `.keras` file, or `None`.
        own: Loads the model, and gives the `Stored` sampler of its checkpoint.

    Attributes:
        default: For a line without an override.
        any_draws: Whether the sampler of any line that was checked depends on a seed.
        cheapest: A sampler for a call that generates nothing.
    """

    cheapest: Any = "greedy"
    draws = staticmethod(sampler_choice.draws)
    describe = staticmethod(sampler_choice.describe)
    sequences_per_prompt = staticmethod(sampler_choice.sequences_per_prompt)

    def __init__(
        self, args: argparse.Namespace, saved: Any, own: Callable[[], Any]
    ) -> None:
        self._name, self._saved, self._own = args.sampler, saved, own
        self._given, self._has_draft = (
            flags.given_settings(args),
            bool(args.draft_model),
        )
        self._options = {name: getattr(args, name, None) for name in _OPTIONS}
        self._args, constraint = args, getattr(args, "constraint", None)
        self.default = Line(
            *self._pick(self._name, self._given, self._options), None, constraint
        )
        self.any_draws = False
        self._amended = functools.lru_cache(maxsize=1024)(self._amend)

    def check(self, prompts: Iterable[Prompt]) -> None:
        for prompt in prompts:
            self.any_draws |= self.draws(self.of(prompt).sampler)

    def of(self, prompt: Prompt) -> Line:
        if (override := prompt.fields.get(OVERRIDE)) is None:
            return self.default
        try:
            return self._amended(json.dumps(override))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{prompt.place}: In `{OVERRIDE}`: {error}") from None

    def _amend(self, text: str) -> Line:
        if not isinstance(override := json.loads(text), dict):
            raise TypeError(complaint(OVERRIDE, "a JSON object of settings", override))
        # A table with empty cells gives nulls.
        override = {k: x for k, x in override.items() if x is not None}
        if "stop" in override and "stop_strings" not in override:
            override["stop_strings"] = override.pop("stop")
        unknown = {k: x for k, x in override.items() if k not in _KEYS}
        _checks.no_extras("A line", unknown, _KEYS)
        own = {name: override.pop(name) for name in _OPTIONS if name in override}
        options = _checked(self._options | own)
        seed = _checks.seed(override.pop("seed", None))
        constraint = self.default.constraint
        if kinds := [name for name in constraint_flags.KINDS if name in override]:
            own = {name: override.pop(name) for name in kinds}
            constraint = constraint_flags.from_override(own, self._args)
        name, given = override.pop("sampler", None), self._given
        if name is not None:
            if not isinstance(name, str):
                raise TypeError(complaint("sampler", "a sampler's name", name))
            given = self._taken_by(name, given)
        given = _without_synonyms(given, override, self.default.sampler)
        return Line(
            *self._pick(name or self._name, given | override, options), seed, constraint
        )

    @property
    def batch_size(self) -> int:
        """The prompts in a batch, unless the flag says otherwise."""
        fit = _ROWS // sampler_choice.rows_per_prompt(self.default.sampler)
        return max(min(_PROMPTS, fit), 1)

    def _taken_by(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        sampler = self._own().sampler if _is_model(name) else ks.get(name)
        return {k: x for k, x in given.items() if sampler_choice.takes(sampler, k)}

    def _pick(
        self, name: str | None, given: dict[str, Any], options: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        """The sampler, and the options with any that came with it."""
        start: Any = (
            self._own() if _is_model(name) else self._saved if name is None else None
        )
        if _is_model(name):
            sampler = sampler_choice.amend_own(start.sampler, given)
        else:
            sampler = sampler_choice.choose(
                name, given, start and start.sampler, self._has_draft
            )
        if isinstance(sampler, ks.SpeculativeSampler) and not self._has_draft:
            raise ValueError("The speculative sampler needs a `--draft-model`.")
        if (
            start
            and type(sampler) is type(start.sampler)
            and options["stop_strings"] is None
        ):
            options = options | {"stop_strings": start.stop_strings}
        return sampler, options


class FileLineSettings(LineSettings):
    """For an exported file, whose samplers are dicts of the given settings."""

    cheapest, batch_size = None, 8

    def __init__(self, args: argparse.Namespace, file: Any) -> None:
        self._file = file
        if args.draft_model:
            raise ValueError("An exported file takes no `--draft-model`.")
        super().__init__(args, None, lambda: None)

    @staticmethod
    def draws(sampler: Any) -> bool:
        return True

    @staticmethod
    def describe(sampler: Any) -> dict[str, Any]:
        return dict(sampler)

    def sequences_per_prompt(self, sampler: Any) -> int:
        return self._file.num_return_sequences

    def _taken_by(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        return {k: x for k, x in given.items() if k not in ("k", "p")}

    def _pick(
        self, name: str | None, given: dict[str, Any], options: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        sampler = {"sampler": name} | {k: x for k, x in given.items() if k != "seed"}
        self._file.stream([], sampler=sampler)  # Raises unless the file can act so.
        return sampler, options


def _is_model(name: str | None) -> bool:
    return name is not None and name.lower() == "model"


def _without_synonyms(
    given: dict[str, Any], override: dict[str, Any], sampler: Any
) -> dict[str, Any]:
    """`given`, less what `override` sets under another name, as `p` and `top_p`."""
    sampler = getattr(sampler, "base_sampler", None) or sampler
    aliases = sampler_choice.ALIASES.get(type(sampler).__name__, {})
    synonyms = aliases | {own: alias for alias, own in aliases.items()}
    return {k: x for k, x in given.items() if synonyms.get(k) not in override}


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    for name, least in (("max_length", 1), ("max_new_tokens", 0)):
        _checks.optional_integer(name, options[name], least)
    _checks.flag("strip_prompt", options["strip_prompt"])
    return options | {
        "stop_strings": _checks.stop_strings(options["stop_strings"]) or None
    }

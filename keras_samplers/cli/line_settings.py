"""The settings of each line of a file: the flags, and its `settings_override`."""

import abc
import argparse
import dataclasses
import functools
import json
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

import keras_samplers as ks
from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.cli import sampler_choice, sampler_facts
from keras_samplers.cli.files.fields import OVERRIDE, Prompt
from keras_samplers.cli.flags import chat_flags, constraint_flags, sampler_flags
from keras_samplers.settings import resolver
from keras_samplers.settings.resolver import Values
from keras_samplers.settings.table import MODE_SETTINGS

if TYPE_CHECKING:
    from keras_samplers.litert.runtime.file_generator import FileGenerator

# The arguments of `Generator.generate` that have a flag, and that a line may override.
_CALL_OPTIONS = ("max_length", "max_new_tokens", "stop_strings", "strip_prompt")
_OVERRIDE_KEYS = (
    "sampler",
    *_CALL_OPTIONS,
    *chat_flags.NAMES,
    *constraint_flags.KINDS,
    # The mode belongs to the whole run.
    *(name for name in sampler_flags.SETTINGS_WITH_FLAGS if name not in MODE_SETTINGS),
)
# The size of a batch, unless `--batch-size` gives it.
_MAX_PROMPTS = 32
_MAX_ROWS = 64
_PROMPTS_FOR_A_FILE = 8

# A `Sampler` for a model, and a dict of settings for an exported file.
AnySampler: TypeAlias = "ks.Sampler | Values"
SamplerT = TypeVar("SamplerT", bound=AnySampler)


class StoredSampler(NamedTuple):
    """A sampler that came with a model, and the stop strings of its checkpoint."""

    sampler: "ks.Sampler"
    stop_strings: list[str] | None


@dataclasses.dataclass(frozen=True)
class Line:
    """All the settings of one line.

    Attributes:
        sampler: What to pass as `sampler=`: an `AnySampler`.
        options: The value of each of `_CALL_OPTIONS`.
        seed: The seed in the line's override, if it has one.
        constraint: The constraint on its answer, if any.
        chat: The values of those of `chat_flags.NAMES` that are set.
    """

    sampler: Any
    options: Values
    seed: int | None
    constraint: "ks.Constraint | None"
    chat: Values


class LineSettings(abc.ABC, Generic[SamplerT]):
    """Gives each line its settings. An override acts as if it had been given as flags.

    Attributes:
        default: The settings of a line without an override.
        any_draws: Whether any line that `check` has seen depends on a seed.
    """

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        chat = chat_flags.values(args)
        self._flag_settings = sampler_flags.values(args)
        self._flag_options = {name: getattr(args, name, None) for name in _CALL_OPTIONS}
        sampler, options = self._choose(
            args.sampler, self._flag_settings, self._flag_options
        )
        constraint = getattr(args, "constraint", None)
        self.default = Line(sampler, options, None, constraint, chat)
        self.any_draws = False
        self._cached_line = functools.lru_cache(maxsize=1024)(self._overridden_line)

    @property
    @abc.abstractmethod
    def batch_size(self) -> int:
        """The number of prompts in a batch, unless `--batch-size` gives it."""

    @abc.abstractmethod
    def draws(self, sampler: SamplerT) -> bool:
        """Whether the sampler's answers may depend on a seed."""

    @abc.abstractmethod
    def describe(self, sampler: SamplerT) -> dict[str, object]:
        """The sampler, as the first line of an output file records it."""

    @abc.abstractmethod
    def sequences_per_prompt(self, sampler: SamplerT) -> int:
        """How many sequences the sampler returns for each prompt."""

    @abc.abstractmethod
    def _choose(
        self, name: str | None, settings: Values, options: Values
    ) -> tuple[SamplerT, Values]:
        """The sampler, and `options` with any defaults that came with that sampler."""

    @abc.abstractmethod
    def _flags_for(self, name: str) -> Values:
        """The flags' settings that still hold where a line names the sampler `name`."""

    def check(self, prompts: Iterable[Prompt]) -> None:
        """Raises for the first bad override, and sets `any_draws`."""
        for prompt in prompts:
            self.any_draws |= self.draws(self.of(prompt).sampler)

    def of(self, prompt: Prompt) -> Line:
        """The settings of the line that `prompt` came from."""
        chat = self.default.chat | chat_flags.of_line(prompt)
        if (override := prompt.fields.get(OVERRIDE)) is None:
            return dataclasses.replace(self.default, chat=chat)
        try:
            line = self._cached_line(json.dumps(override))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{prompt.place}: In `{OVERRIDE}`: {error}") from None
        return dataclasses.replace(line, chat=chat | line.chat)

    def _overridden_line(self, override_json: str) -> Line:
        """Applies an override to the flags. It comes as JSON, to be a cache's key.

        The result's `chat` has only the override's own values.
        """
        override = _checked_override(json.loads(override_json))
        options = _checked_options(self._flag_options | _pop(override, _CALL_OPTIONS))
        seed = checks.seed(override.pop("seed", None))
        chat = _pop(override, chat_flags.NAMES)
        constraint = self.default.constraint
        if constraint_values := _pop(override, constraint_flags.KINDS):
            constraint = constraint_flags.from_override(constraint_values, self._args)

        name = override.pop("sampler", None)
        if name is None:
            name = self._args.sampler
            settings = self._flag_settings
        elif isinstance(name, str):
            settings = self._flags_for(name)
        else:
            raise TypeError(complaint("sampler", "a sampler's name", name))
        # The flags' aliases, such as `--p`, are those of the sampler that took them.
        flag_sampler = self.default.sampler
        flag_sampler = getattr(flag_sampler, "base_sampler", None) or flag_sampler
        settings = resolver.overridden(type(flag_sampler).__name__, settings, override)
        sampler, options = self._choose(name, settings, options)
        return Line(sampler, options, seed, constraint, chat)


class ModelLineSettings(LineSettings["ks.Sampler"]):
    """The settings of each line for a `Generator`.

    Args:
        args: The flags.
        saved_sampler: The sampler of a `.keras` file, or `None` for any other model.
        load_checkpoint_sampler: Loads the model, and returns the sampler of its
            checkpoint. It is called only for `--sampler model`.
    """

    def __init__(
        self,
        args: argparse.Namespace,
        saved_sampler: StoredSampler | None,
        load_checkpoint_sampler: Callable[[], StoredSampler],
    ) -> None:
        self._saved_sampler = saved_sampler
        self._load_checkpoint_sampler = load_checkpoint_sampler
        super().__init__(args)
        if saved_sampler is not None and args.sampler is None:
            _warn_if_replaced(saved_sampler.sampler, self.default.sampler)

    @property
    def batch_size(self) -> int:
        prompts = _MAX_ROWS // sampler_facts.rows_per_prompt(self.default.sampler)
        return max(min(prompts, _MAX_PROMPTS), 1)

    def draws(self, sampler: "ks.Sampler") -> bool:
        return sampler_facts.draws(sampler)

    def describe(self, sampler: "ks.Sampler") -> dict[str, object]:
        return sampler_facts.describe(sampler)

    def sequences_per_prompt(self, sampler: "ks.Sampler") -> int:
        return sampler_facts.sequences_per_prompt(sampler)

    def _flags_for(self, name: str) -> Values:
        if _is_checkpoint_sampler(name):
            name = type(self._load_checkpoint_sampler().sampler).__name__
        name = resolver.built_in_name(name)
        return {
            setting: value
            for setting, value in self._flag_settings.items()
            if resolver.accepts(name, setting)
        }

    def _choose(
        self, name: str | None, settings: Values, options: Values
    ) -> tuple["ks.Sampler", Values]:
        has_draft_model = bool(self._args.draft_model)
        stored: StoredSampler | None
        if _is_checkpoint_sampler(name):
            stored = self._load_checkpoint_sampler()
            sampler = sampler_choice.amend_checkpoint_sampler(stored.sampler, settings)
        else:
            stored = self._saved_sampler if name is None else None
            saved = None if stored is None else stored.sampler
            sampler = sampler_choice.choose(name, settings, saved, has_draft_model)
        if isinstance(sampler, ks.SpeculativeSampler) and not has_draft_model:
            raise ValueError("The speculative sampler needs a `--draft-model`.")
        if (
            stored is not None
            and type(sampler) is type(stored.sampler)
            and options["stop_strings"] is None
        ):
            options = options | {"stop_strings": stored.stop_strings}
        return sampler, options


class FileLineSettings(LineSettings[Values]):
    """The settings of each line for an exported file.

    Here a sampler is a dict of settings, which the file resolves without Keras.
    """

    def __init__(self, args: argparse.Namespace, file: "FileGenerator") -> None:
        if args.draft_model:
            raise ValueError("An exported file takes no `--draft-model`.")
        self._file = file
        super().__init__(args)

    @property
    def batch_size(self) -> int:
        return _PROMPTS_FOR_A_FILE

    def draws(self, sampler: Values) -> bool:
        return True

    def describe(self, sampler: Values) -> dict[str, object]:
        return dict(sampler)

    def sequences_per_prompt(self, sampler: Values) -> int:
        return self._file.num_return_sequences

    def _flags_for(self, name: str) -> Values:
        # An alias, such as `--p`, may mean another cut for this sampler.
        return {
            setting: value
            for setting, value in self._flag_settings.items()
            if resolver.cut_name(name, setting) == setting
        }

    def _choose(
        self, name: str | None, settings: Values, options: Values
    ) -> tuple[Values, Values]:
        sampler = {"sampler": name} | settings
        sampler.pop("seed", None)  # It is an argument of the call.
        self._file.stream([], sampler=sampler)  # Raises unless the file can act so.
        return sampler, options


def _warn_if_replaced(saved: "ks.Sampler", chosen: "ks.Sampler") -> None:
    if type(chosen) is not type(saved):
        warnings.warn(
            f"The saved {type(saved).__name__} does not take these flags, so {chosen} "
            "runs in its place. Name one with `--sampler` to silence this.",
            stacklevel=1,
        )


def _is_checkpoint_sampler(name: str | None) -> bool:
    return name is not None and name.lower() == "model"


def _pop(values: Values, names: Iterable[str]) -> Values:
    """Removes those of `names` that `values` has, and returns them."""
    return {name: values.pop(name) for name in names if name in values}


def _checked_override(override: object) -> Values:
    """A line's override without its nulls. An unknown key raises."""
    if not isinstance(override, dict):
        raise TypeError(complaint(OVERRIDE, "a JSON object of settings", override))
    # A table with empty cells gives nulls.
    values = {key: value for key, value in override.items() if value is not None}
    if "stop" in values and "stop_strings" not in values:
        values["stop_strings"] = values.pop("stop")
    unknown = {key: values[key] for key in values if key not in _OVERRIDE_KEYS}
    checks.no_extras("A line", unknown, _OVERRIDE_KEYS)
    return values


def _checked_options(options: Values) -> Values:
    resolver.check_limits(options)
    checks.flag("strip_prompt", options["strip_prompt"])
    stop_strings = checks.stop_strings(options["stop_strings"])
    return options | {"stop_strings": stop_strings or None}

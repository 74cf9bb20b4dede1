"""Interprets samplers' names and settings by the table, for all who take them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from keras_samplers.arguments.checks import complaint
from keras_samplers.settings.table import (
    DRAFTING_SETTINGS,
    LIMITS,
    MODE_SETTINGS,
    SAMPLERS,
    SETTINGS,
    SamplerSpec,
    Setting,
)

# Values by the names of their settings. Each has the type that its row gives.
Values: TypeAlias = dict[str, Any]

# A speculative sampler takes these itself, and leaves the others to its base sampler.
NOT_FOR_A_BASE_SAMPLER = (*DRAFTING_SETTINGS, *MODE_SETTINGS)


def _squash(name: str) -> str:
    return re.sub("[-_]", "", name.lower()).removesuffix("sampler")


_NAMES_BY_SQUASHED = {_squash(name): name for name in SAMPLERS}


def canonical_name(spelling: str) -> str:
    """The key in `SAMPLERS` for a name such as `"TOP-P"`, `"topp"` or `"TopPSampler"`.

    Any other name is returned in lower case, without separators or the word "sampler",
    so that two spellings of it compare equal too.
    """
    squashed = _squash(spelling)
    return _NAMES_BY_SQUASHED.get(squashed, squashed)


def built_in_name(spelling: str) -> str:
    """As `canonical_name`, but raises unless the name is that of a built-in sampler."""
    name = canonical_name(spelling)
    if name not in SAMPLERS:
        raise unknown_sampler(spelling)
    return name


def unknown_sampler(spelling: str) -> ValueError:
    """The error for a name that no sampler has."""
    return ValueError(
        f"Unknown sampler. The names are {', '.join(SAMPLERS)}; a class of your own "
        f"must be registered with Keras. Received: identifier={spelling!r}"
    )


def check_value(name: str, value: object, setting: Setting) -> object:
    """Returns `value` as plain Python data, or raises if `setting` refuses it."""
    if value is None and setting.default is None:
        return None
    return setting.kind.check(name, value)


def check_values(
    values: Mapping[str, object], spec: SamplerSpec | None = None
) -> Values:
    """Checks a constructor's arguments, and returns them as plain Python data.

    Args:
        values: The arguments by name.
        spec: The sampler that takes them, if it has aliases or defaults of its own.
    """
    checked = {}
    for name, value in values.items():
        setting = SETTINGS[name] if spec is None else spec.setting(name)
        checked[name] = check_value(name, value, setting)
    return checked


def check_limits(values: Mapping[str, object]) -> None:
    """Raises if `values` has a `max_length` or `max_new_tokens` that is not valid."""
    for name, setting in LIMITS.items():
        check_value(name, values.get(name), setting)


def aliases_of(sampler_name: str) -> Mapping[str, str]:
    """The cut that each short argument of a sampler stands for, as `p` for `top_p`.

    The name may have any spelling. A user's sampler has no aliases.
    """
    spec = SAMPLERS.get(canonical_name(sampler_name))
    return {} if spec is None else spec.aliases


def accepts(sampler_name: str, name: str) -> bool:
    """Whether `choose` would accept the setting `name` for this built-in sampler."""
    spec = SAMPLERS[built_in_name(sampler_name)]
    if name == "seed" or spec.takes("base_sampler"):  # The base may take any setting.
        return True
    return spec.takes(name) or name in spec.aliases.values()


def with_argument_names(sampler_name: str, values: Mapping[str, object]) -> Values:
    """`values`, with each cut under the name that this sampler's constructor takes.

    So `--sampler top_p --top-p 0.8` sets the sampler's `p`.
    """
    arguments = dict(values)
    for argument, cut in aliases_of(sampler_name).items():
        if cut in values and argument in values:
            both = flag_names([cut, argument])
            raise ValueError(f"Give each setting once. Received: {both}")
        if cut in values:
            arguments[argument] = arguments.pop(cut)
    return arguments


def cut_name(sampler_name: str, name: str) -> str:
    """The cut that `k` or `p` stands for. Any other `name` is returned as it is.

    With a sampler that has no such alias, they mean what they do in `TopPSampler`.
    """
    aliases = {**aliases_of("top_p"), **aliases_of(sampler_name)}
    return aliases.get(name, name)


def overridden(
    sampler_name: str, values: Mapping[str, object], overrides: Mapping[str, object]
) -> Values:
    """`values` updated with `overrides`, where `p` also replaces `top_p`, and so on."""
    merged = dict(values)
    for argument, cut in aliases_of(sampler_name).items():
        if argument in overrides:
            merged.pop(cut, None)
        if cut in overrides:
            merged.pop(argument, None)
    return merged | dict(overrides)


def default_cuts(sampler_name: str) -> Values:
    """The settings with which `RandomSampler` acts as one of `CUT_SAMPLERS`."""
    if sampler_name == "greedy":
        return {"temperature": 0.0}
    spec = SAMPLERS[sampler_name]
    return {spec.aliases[name]: value for name, value in spec.default_overrides.items()}


def flag_names(names: Iterable[str]) -> str:
    """Settings as the command line spells them: `"--top-k --num-beams"`."""
    return " ".join("--" + name.replace("_", "-") for name in names)


class SamplerChoice(NamedTuple):
    """A sampler that is yet to be constructed.

    Attributes:
        name: Its key in `SAMPLERS`.
        arguments: Those of its constructor, except for `base_sampler`.
        base: The base sampler of a speculative sampler.
    """

    name: str
    arguments: Values
    base: "SamplerChoice | None" = None


def choose(
    name: str | None, values: Mapping[str, object], has_draft_model: bool = False
) -> SamplerChoice:
    """Chooses the sampler that a flat list of settings, such as flags, describes.

    Args:
        name: The sampler's name. Without one, the choice is top-k if that takes all
            the settings, and otherwise the first of `SAMPLERS` that does.
        values: The settings that were given. Their values are not checked here.
        has_draft_model: Whether there is a draft model, which implies `"speculative"`.
    """
    if not name and has_draft_model:
        name = "speculative"
    elif not name and values.keys() & set(DRAFTING_SETTINGS):
        name = "prompt_lookup"
    if not name or not SAMPLERS[built_in_name(name)].takes("base_sampler"):
        return _first_that_takes(values, name, preferred="top_k")
    drafting_values = {
        key: values[key] for key in NOT_FOR_A_BASE_SAMPLER if key in values
    }
    base_values = {key: values[key] for key in values if key not in drafting_values}
    base_name = drafting_values.pop("base_sampler", None)
    if not isinstance(base_name, str | None):
        raise TypeError(complaint("base_sampler", "a sampler's name", base_name))
    base = _first_that_takes(base_values, base_name, preferred="greedy")
    return _first_that_takes(drafting_values, name, preferred=name)._replace(base=base)


def _first_that_takes(
    values: Mapping[str, object], name: str | None, preferred: str
) -> SamplerChoice:
    """The sampler `name`, or else `preferred` or another that takes all `values`."""
    candidates = [built_in_name(name)] if name else [preferred, *SAMPLERS]
    for candidate in candidates:
        spec = SAMPLERS[candidate]
        arguments = with_argument_names(candidate, values)
        if not spec.takes("seed"):
            arguments.pop("seed", None)  # A seed is harmless where nothing is random.
        refused = [key for key in arguments if not spec.takes(key)]
        if not refused:
            return SamplerChoice(candidate, arguments)
    if name:
        raise ValueError(
            f"The {name} sampler does not take these flags. "
            f"Received: {flag_names(refused)}"
        )
    raise ValueError(
        f"No sampler takes all of these flags. Received: {flag_names(values)}"
    )

"""Turns a call's sampler, settings and constraint into the inputs that a file takes.

A file has its sampler and constraints built in. A call can choose only among what the
file takes as inputs, and anything else that differs from the file is refused.
"""

from collections.abc import Mapping
from typing import Any, Protocol, cast

from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints import Constraint
from keras_samplers.litert.runtime.manifest import Manifest
from keras_samplers.litert.runtime.settings import (
    RUNTIME_CUTS,
    RUNTIME_PENALTIES,
    RUNTIME_SETTINGS,
)
from keras_samplers.settings import resolver, table
from keras_samplers.settings.resolver import Values

# The cuts that a file cannot switch off if it was exported with them.
_FIXED_CUTS = {
    name
    for name, setting in table.CUTS.items()
    if name not in RUNTIME_SETTINGS and setting.default is None
}
# A call's sampler may differ from the file's in these keys.
_IGNORED_KEYS = {"class_name", *table.EXECUTION_SETTINGS}


class _SamplerObject(Protocol):
    """A `Sampler`, whose class cannot be imported without Keras."""

    def _changed(self) -> list[str]: ...


def for_each(name: str, value: Any, count: int) -> list[Any]:
    """A value for each of `count` prompts, from a list of them or from one for all."""
    if not checks.is_list(value):
        return [value] * count
    if len(value) != count:
        raise ValueError(
            complaint(name, f"one, or one for each of {count} prompts", value)
        )
    return list(value)


def runtime_values(
    manifest: Manifest, sampler: object, overrides: Mapping[str, object]
) -> Values:
    """The value of each of the file's runtime settings, for one prompt.

    Args:
        manifest: The file's manifest.
        sampler: `None`, a name, a `Sampler`, or a dict of settings, which may have a
            name under the key `"sampler"`.
        overrides: Settings that take precedence over those of `sampler`.
    """
    values = dict(manifest.settings)
    is_object = hasattr(sampler, "get_config")
    if is_object:
        requested = _settings_of(cast(_SamplerObject, sampler), manifest)
        requested |= overrides
        sampler = type(sampler).__name__
        # An object has all its settings, so it inherits none from the file.
        for name in values.keys() & RUNTIME_PENALTIES:
            values[name] = RUNTIME_SETTINGS[name].off
    elif isinstance(sampler, Mapping):
        requested = {**sampler, **overrides}
        sampler = requested.pop("sampler", None)
    else:
        requested = dict(overrides)
    if not isinstance(sampler, str | None):
        raise TypeError(
            complaint("sampler", "a sampler, its name, or settings", sampler)
        )

    file_sampler = resolver.canonical_name(manifest.sampler.get("class_name", ""))
    sampler_name = resolver.canonical_name(sampler or "model")
    if sampler_name == "model":
        sampler_name = file_sampler
    is_other = sampler_name != file_sampler
    if (is_object or is_other) and _can_act_as(sampler_name, file_sampler, manifest):
        values |= {name: RUNTIME_SETTINGS[name].off for name in RUNTIME_CUTS}
        values |= resolver.default_cuts(sampler_name)
    elif is_other:
        raise _built_in_error(manifest, "sampler", sampler)

    for name, value in requested.items():
        input_name = resolver.cut_name(sampler_name, name)
        if input_name in values:
            values[input_name] = RUNTIME_SETTINGS[input_name].kind.check(name, value)
        elif name not in _IGNORED_KEYS and value != manifest.sampler.get(name):
            raise _built_in_error(manifest, name, value)
    return values


def _can_act_as(sampler_name: str, file_sampler: str, manifest: Manifest) -> bool:
    """Whether some values of the file's inputs make it the sampler `sampler_name`."""
    if "temperature" not in manifest.settings or sampler_name not in table.CUT_SAMPLERS:
        return False
    if sampler_name in ("greedy", file_sampler):
        return True
    # A cut that is built in would stay on under another sampler's name.
    return file_sampler != "mirostat" and not manifest.sampler.keys() & _FIXED_CUTS


def _settings_of(sampler: _SamplerObject, manifest: Manifest) -> Values:
    """The settings of a sampler object that the file must take, or already have.

    They are those that are not at their defaults, and those that the file has built
    in at another value than the default.
    """
    names = {*manifest.sampler}
    if manifest.settings:
        names -= {*resolver.aliases_of("top_p"), *manifest.settings}
    names |= {*sampler._changed()}
    return {name: getattr(sampler, name, None) for name in names - _IGNORED_KEYS}


def _built_in_error(manifest: Manifest, name: str, value: object) -> ValueError:
    """The error for a setting that the file cannot change."""
    advice = "Export it with `runtime_settings` to choose at run time"
    if manifest.settings:
        advice = f"It takes {', '.join(manifest.settings)}"
    return ValueError(
        f"This file has its sampler built in, and takes no other `{name}`. {advice}. "
        f"Received: {name}={value!r}"
    )


def constraint_number(manifest: Manifest, constraint: Any) -> int:
    """The index of a constraint among those in the file, or -1 for no constraint.

    Args:
        manifest: The file's manifest.
        constraint: A `Constraint`, its index, or `None` for the file's default.
    """
    configs = manifest.constraints
    if constraint is None:
        return 0 if configs and not manifest.chooses_constraint else -1
    if isinstance(constraint, Constraint) and constraint.get_config() in configs:
        return configs.index(constraint.get_config())
    lowest = -1 if manifest.chooses_constraint else 0
    if checks.is_integer(constraint) and lowest <= constraint < len(configs):
        return int(constraint)
    expected = (
        f"one of the {len(configs)} that the file was exported with, or its number"
    )
    raise ValueError(complaint("constraint", expected, constraint))

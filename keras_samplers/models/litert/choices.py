"""From a call's sampler, settings and constraint to the inputs that a file takes."""

import re
from collections.abc import Mapping
from typing import Any

from keras_samplers import _checks
from keras_samplers._checks import complaint
from keras_samplers.constraints import Constraint
from keras_samplers.models.litert.manifest import Manifest
from keras_samplers.models.litert.settings import CUTS, PENALTIES, SETTINGS

# The samplers that a file with runtime settings can act as, by their squashed names.
_FAMILY: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0.0},
    "random": {},
    "topk": {"top_k": 5},
    "topp": {"top_p": 0.9},
    "minp": {"min_p": 0.05},
}
_BUILT_IN_CUTS = {
    *("top_n_sigma", "typical_p", "epsilon_cutoff", "eta_cutoff", "xtc_probability")
}
_MEANS = {"class_name", "seed", "jit_compile", "run_eagerly", "batch_beams"}


def _squash(name: str) -> str:
    return re.sub("[-_]", "", name.lower()).removesuffix("sampler")


def for_each(name: str, value: Any, count: int) -> list[Any]:
    if not _checks.is_list(value):
        return [value] * count
    if len(value) != count:
        raise ValueError(
            complaint(name, f"one, or one for each of {count} prompts", value)
        )
    return list(value)


def settings(
    manifest: Manifest, sampler: Any, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The value of each runtime setting, for one prompt.

    Args:
        manifest: The file's.
        sampler: `None`, a name, a `Sampler`, or a dict of settings, which may have a
            name as its `sampler`.
        given: Settings that go before those of `sampler`.
    """
    values, own = (
        dict(manifest.settings),
        _squash(manifest.sampler.get("class_name", "")),
    )
    fresh = hasattr(sampler, "get_config")
    if fresh:
        given, sampler = (
            _of_object(sampler, manifest) | dict(given),
            type(sampler).__name__,
        )
        values |= {name: SETTINGS[name].off for name in PENALTIES if name in values}
    elif isinstance(sampler, Mapping):
        given = {**sampler, **given}
        sampler = given.pop("sampler", None)
    if not isinstance(sampler, str | None):
        raise TypeError(
            complaint("sampler", "a sampler, its name, or settings", sampler)
        )
    kind = own if _squash(sampler or "model") == "model" else _squash(sampler or "")
    # A cut that is built in would stay on under another sampler's name.
    plain = own != "mirostat" and not manifest.sampler.keys() & _BUILT_IN_CUTS
    acts = kind in _FAMILY and (plain or kind in ("greedy", own))
    if "temperature" in values and acts and (fresh or kind != own):
        values |= {name: x.off for name, x in CUTS.items()} | _FAMILY[kind]
    elif kind != own:
        raise _fixed(manifest, "sampler", sampler)
    aliases = {"k": "top_k", "p": "min_p" if kind == "minp" else "top_p"}
    for name, value in given.items():
        if (full := aliases.get(name, name)) in values:
            values[full] = SETTINGS[full].check(name, value)
        elif name not in _MEANS and value != manifest.sampler.get(name):
            raise _fixed(manifest, name, value)
    return values


def _of_object(sampler: Any, manifest: Manifest) -> dict[str, Any]:
    """Its settings, where they or the file's are not the defaults."""
    names = {*sampler._changed(), *manifest.sampler} - _MEANS
    found = {name: getattr(sampler, name, None) for name in names}
    fixed = names - {"k", "p", *manifest.settings} if manifest.settings else names
    return {k: x for k, x in found.items() if k in fixed or k in sampler._changed()}


def _fixed(manifest: Manifest, name: str, value: Any) -> ValueError:
    cure = "Export it with `runtime_settings` to choose at run time"
    if manifest.settings:
        cure = f"It takes {', '.join(manifest.settings)}"
    return ValueError(
        f"This file has its sampler built in, and takes no other `{name}`. {cure}. "
        f"Received: {name}={value!r}"
    )


def constraint_number(manifest: Manifest, value: Any) -> int:
    """Which of the file's constraints `value` is, or -1 for none."""
    known = manifest.constraints
    if value is None:
        return 0 if known and not manifest.chooses_constraint else -1
    if isinstance(value, Constraint) and value.get_config() in known:
        return known.index(value.get_config())
    if _checks.is_integer(value) and -manifest.chooses_constraint <= value < len(known):
        return int(value)
    expected = f"one of the {len(known)} that the file was exported with, or its number"
    raise ValueError(complaint("constraint", expected, value))

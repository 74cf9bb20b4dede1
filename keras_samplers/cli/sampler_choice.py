"""Chooses the sampler that settings describe, and reads facts off a sampler."""

import functools
from typing import Any

import keras_samplers as ks
from keras_samplers.cli.flags import NAMES, flag_name

_DRAFTING = ("num_speculative_tokens", "max_ngram_size", "base_sampler")
_NOT_FOR_A_BASE = (*_DRAFTING, "jit_compile", "run_eagerly")
# They change how the answers are computed, not what they are.
_MEANS = ("jit_compile", "run_eagerly", "batch_beams", "seed")
# `--sampler top_p --top-p 0.8` can only mean the sampler's own `p`.
ALIASES = {
    "TopKSampler": {"top_k": "k"},
    "TopPSampler": {"top_p": "p", "top_k": "k"},
    "MinPSampler": {"min_p": "p"},
}


@functools.cache
def _default(name: str) -> Any:
    return ks.get(name)


def takes(sampler: Any, setting: str) -> bool:
    """Whether a sampler of this class, or its base sampler, may take `setting`."""
    own = _own_settings(sampler, {setting: None})
    return hasattr(sampler, "base_sampler") or own.keys() <= sampler.get_config().keys()


def amend_own(sampler: Any, given: dict[str, Any]) -> Any:
    """A checkpoint's own `sampler`, with the `given` settings changed."""
    if refused := [name for name in given if not takes(sampler, name)]:
        raise ValueError(
            f"The model's own sampler, a {type(sampler).__name__}, does not take these "
            f"flags. Received: {' '.join(map(flag_name, refused))}"
        )
    return _amended(sampler, _own_settings(sampler, given))


def choose(name: str | None, given: dict[str, Any], saved: Any, has_draft: bool) -> Any:
    """The sampler `name`, or else the first that takes all the `given` settings.

    Without a `name`, settings that a `saved` sampler takes change only those.
    """
    given = dict(given)
    if saved is not None and name is None:
        own = _own_settings(saved, given)
        fits = own.keys() <= saved.get_config().keys()
        if fits and (isinstance(saved, ks.SpeculativeSampler) or not has_draft):
            return _amended(saved, own)
    name = name or ("speculative" if has_draft else None)
    if name is None and set(given) & set(_DRAFTING):
        name = "prompt_lookup"
    if name is None or not hasattr(_default(name), "base_sampler"):
        return _first_that_fits(name, given, "top_k")
    own = {k: given.pop(k) for k in _NOT_FOR_A_BASE if k in given}
    base = _first_that_fits(own.pop("base_sampler", None), given, "greedy")
    return _first_that_fits(name, own | {"base_sampler": base}, name)


def _amended(sampler: Any, settings: dict[str, Any]) -> Any:
    """Where a sampler has a base, that takes what its owner would refuse."""
    if hasattr(sampler, "base_sampler") and "base_sampler" not in settings:
        own = {k: settings.pop(k) for k in (*_NOT_FOR_A_BASE, "seed") if k in settings}
        base = sampler.base_sampler or ks.GreedySampler()
        settings = own | {"base_sampler": _amended(base, settings)}
    return sampler.replace(**settings)


def _own_settings(sampler: Any, given: dict[str, Any]) -> dict[str, Any]:
    settings = dict(given)
    for alias, own in ALIASES.get(type(sampler).__name__, {}).items():
        if alias in given and own in given:
            both = f"{flag_name(alias)} {flag_name(own)}"
            raise ValueError(f"Give each setting once. Received: {both}")
        if alias in given:
            settings[own] = settings.pop(alias)
    if not hasattr(sampler, "seed"):
        settings.pop("seed", None)  # Harmless where nothing is random.
    return settings


def _first_that_fits(name: str | None, given: dict[str, Any], default: str) -> Any:
    for sampler in map(_default, (name,) if name else (default, *NAMES)):
        settings, known = _own_settings(sampler, given), sampler.get_config()
        refused = [key for key in settings if key not in known]
        if not refused:
            return type(sampler)(**settings)
    subject = f"The {name} sampler does not take" if name else "No sampler takes all of"
    flags = " ".join(map(flag_name, refused if name else given))
    raise ValueError(f"{subject} these flags. Received: {flags}")


def describe(sampler: Any) -> dict[str, Any]:
    """Its class, and the settings that change its answers from the default's."""
    built_in = next(x for x in type(sampler).__mro__ if x.__name__ in ks.__all__)
    config = sampler.get_config()
    changed = {
        name: config[name]
        for name, default in built_in().get_config().items()
        if config.get(name, default) != default and name not in _MEANS
    }
    if changed.pop("base_sampler", None):
        base = describe(sampler.base_sampler)
        changed |= {f"base_{name}": value for name, value in base.items()}
    return {"sampler": type(sampler).__name__} | changed


def draws(sampler: Any) -> bool:
    """Whether its answers depend on a seed."""
    sampler = getattr(sampler, "base_sampler", sampler)
    top_k = getattr(sampler, "top_k", getattr(sampler, "k", None))
    return hasattr(sampler, "seed") and sampler.temperature > 0 and top_k != 1


def sequences_per_prompt(sampler: Any) -> int:
    base = getattr(sampler, "base_sampler", None)
    own = sampler.num_return_sequences
    return own if own > 1 or base is None else base.num_return_sequences


def rows_per_prompt(sampler: Any) -> int:
    """How many rows the model sees for each prompt."""
    if isinstance(sampler, ks.ContrastiveSampler):
        return sampler.k
    return getattr(sampler, "num_beams", None) or sequences_per_prompt(sampler)

"""A command-line flag for each sampler setting."""

import argparse
from typing import Any

NAMES = (
    "greedy",
    "random",
    "top_k",
    "top_p",
    "min_p",
    "beam",
    "group_beam",
    "contrastive",
    "speculative",
    "prompt_lookup",
)


def _word(text: str) -> bool | str:
    """`true` and `false` as booleans; the sampler checks any other word."""
    return {"true": True, "false": False}.get(text.lower(), text.lower())


def ids(text: str) -> list[int]:
    """`1,2,3` as a list. argparse shows this function's name for a bad value."""
    return [int(part) for part in text.replace(",", " ").split()]


def bias(text: str) -> tuple[int, float]:
    token, _, value = text.replace(":", "=").partition("=")
    return int(token), float(value)


def several(kind: Any, metavar: str, about: str) -> dict[str, Any]:
    return _value(kind, metavar, about) | {"nargs": "+", "action": "extend"}


def _value(kind: Any, metavar: str, about: str) -> dict[str, Any]:
    return {"type": kind, "metavar": metavar, "help": about}


def _switch(values: str, about: str) -> dict[str, Any]:
    """A flag that means `true` when it has no value."""
    return _value(_word, f"{{{values}}}", about) | {"nargs": "?", "const": True}


SETTINGS: dict[str, dict[str, Any]] = {
    "seed": _value(int, "N", "makes the draws repeatable"),
    "temperature": _value(float, "X", "divides the logits; 0 is greedy"),
    "k": _value(int, "N", "top_k and top_p: as --top-k; contrastive: the candidates"),
    "p": _value(float, "X", "top_p: as --top-p; min_p: as --min-p"),
    "top_k": _value(int, "N", "keep this many of the likeliest tokens"),
    "top_p": _value(float, "X", "keep the likeliest tokens up to this mass"),
    "min_p": _value(float, "X", "keep tokens this many times as likely as the best"),
    "typical_p": _value(float, "X", "keep the most typical tokens up to this mass"),
    "num_beams": _value(int, "N", "beams to keep"),
    "length_penalty": _value(float, "X", "beams: higher favours longer sequences"),
    "length_normalization": _value(_word, "{power,gnmt}", "beams: how length counts"),
    "early_stopping": _switch("true,false,never", "beams: when a search ends"),
    "num_groups": _value(int, "N", "group_beam: groups, which must divide the beams"),
    "diversity_penalty": _value(float, "X", "group_beam: the cost of another's token"),
    "alpha": _value(float, "X", "contrastive: the weight of similarity, 0 to 1"),
    "num_speculative_tokens": _value(int, "N", "speculation: guesses in a round"),
    "max_ngram_size": _value(int, "N", "prompt_lookup: the most tokens to look up"),
    "base_sampler": _value(
        str, "NAME", "speculation: the sampler that takes the other flags"
    ),
    "repetition_penalty": _value(float, "X", "above 1 discourages any repeated token"),
    "presence_penalty": _value(float, "X", "subtracted once from a generated token"),
    "frequency_penalty": _value(
        float, "X", "subtracted for each time it was generated"
    ),
    "no_repeat_ngram_size": _value(int, "N", "no n-gram of this size repeats"),
    "min_new_tokens": _value(int, "N", "no stop before this many tokens"),
    "logit_bias": several(bias, "ID=X", "added to these tokens' logits"),
    "banned_token_ids": several(ids, "ID", "never generated"),
    "banned_sequences": several(ids, "ID,ID", "never completed"),
    "stop_sequences": several(ids, "ID,ID", "end the text"),
    "batch_beams": _switch("auto,true,false", "one model call for all beams"),
    "num_return_sequences": _value(int, "N", "sequences to print"),
    "jit_compile": _switch("auto,true,false", "compile with XLA"),
    "run_eagerly": _switch("true,false", "run in Python, for debugging"),
}

_GUESSING = ("num_speculative_tokens", "max_ngram_size", "base_sampler")
_NOT_FOR_A_BASE = (*_GUESSING, "jit_compile", "run_eagerly")
# `--sampler top_p --top-p 0.8` can only mean the sampler's own `p`.
_ALIASES = {
    "TopKSampler": {"top_k": "k"},
    "TopPSampler": {"top_p": "p", "top_k": "k"},
    "MinPSampler": {"min_p": "p"},
}


def flag_name(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def add_sampler_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sampler")
    group.add_argument(
        "--sampler",
        metavar="NAME",
        help=f"{', '.join(NAMES)} (default: top_k, or the first that takes the flags)",
    )
    group.add_argument(
        "--draft-model", metavar="MODEL", help="for the speculative sampler; as --model"
    )
    for setting, options in SETTINGS.items():
        group.add_argument(flag_name(setting), **options)


def make_sampler(args: argparse.Namespace, saved: Any = None) -> Any:
    """The sampler that the flags describe.

    Without `--sampler`, flags that a `saved` sampler takes change only those settings.
    """
    from keras_samplers.samplers.guessing import GuessingSampler
    from keras_samplers.samplers.registry import class_named

    given = {k: v for k, v in vars(args).items() if k in SETTINGS and v is not None}
    if "banned_token_ids" in given:
        given["banned_token_ids"] = [i for part in args.banned_token_ids for i in part]
    if saved is not None and args.sampler is None:
        own = _own_settings(type(saved), given)
        fits = own.keys() <= saved._parameters().keys()
        if fits and (saved._calls.method.needs_draft or not args.draft_model):
            return _amended(saved, own)
    name = args.sampler or ("speculative" if args.draft_model else None)
    if name is None and set(given) & set(_GUESSING):
        name = "prompt_lookup"
    if name is None or not issubclass(class_named(name), GuessingSampler):
        return _first_that_fits(name, given, "top_k")
    own = {k: given.pop(k) for k in _NOT_FOR_A_BASE if k in given}
    base = _first_that_fits(own.pop("base_sampler", None), given, "greedy")
    return _first_that_fits(name, own | {"base_sampler": base}, name)


def _amended(sampler: Any, settings: dict[str, Any]) -> Any:
    """Where a sampler has a base, that takes what its owner would refuse."""
    config = sampler.get_config()
    if "base_sampler" in config and "base_sampler" not in settings:
        own = {k: settings.pop(k) for k in (*_NOT_FOR_A_BASE, "seed") if k in settings}
        base = sampler.base_sampler or _first_that_fits(None, {}, "greedy")
        settings = own | {"base_sampler": _amended(base, settings)}
    return sampler.from_config(config | settings)


def _own_settings(cls: Any, given: dict[str, Any]) -> dict[str, Any]:
    settings = dict(given)
    for alias, own in _ALIASES.get(cls.__name__, {}).items():
        if alias in given and own in given:
            both = f"{flag_name(alias)} {flag_name(own)}"
            raise ValueError(f"Give each setting once. Received: {both}")
        if alias in given:
            settings[own] = settings.pop(alias)
    if "seed" not in cls._parameters():
        settings.pop("seed", None)  # Harmless where nothing is random.
    return settings


def _first_that_fits(name: str | None, given: dict[str, Any], default: str) -> Any:
    from keras_samplers.samplers.registry import class_named

    for cls in map(class_named, (name,) if name else (default, *NAMES)):
        settings = _own_settings(cls, given)
        refused = [key for key in settings if key not in cls._parameters()]
        if not refused:
            return cls(**settings)
    subject = f"The {name} sampler does not take" if name else "No sampler takes all of"
    flags = " ".join(map(flag_name, refused if name else given))
    raise ValueError(f"{subject} these flags. Received: {flags}")

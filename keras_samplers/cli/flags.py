"""A command-line flag for each sampler setting."""

import argparse
from functools import partial
from typing import Any

from keras_samplers._keywords import KEYWORDS

NAMES = (
    "greedy",
    "random",
    "top_k",
    "top_p",
    "min_p",
    "mirostat",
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


# For each `Kind` of keyword, from its help to the options of its flag.
_PARSERS = {
    "number": partial(_value, float, "X"),
    "integer": partial(_value, int, "N"),
    "ids": partial(several, ids, "ID"),
    "id lists": partial(several, ids, "ID,ID"),
    "biases": partial(several, bias, "ID=X"),
}
SETTINGS: dict[str, dict[str, Any]] = {
    "seed": _value(int, "N", "makes the draws repeatable"),
    "temperature": _value(float, "X", "divides the logits; 0 is greedy"),
    "k": _value(int, "N", "top_k and top_p: as --top-k; contrastive: the candidates"),
    "p": _value(float, "X", "top_p: as --top-p; min_p: as --min-p"),
    "top_k": _value(int, "N", "keep this many of the likeliest tokens"),
    "top_p": _value(float, "X", "keep the likeliest tokens up to this mass"),
    "min_p": _value(float, "X", "keep tokens this many times as likely as the best"),
    "typical_p": _value(float, "X", "keep the most typical tokens up to this mass"),
    "top_n_sigma": _value(float, "X", "keep scores this many deviations from the best"),
    "epsilon_cutoff": _value(float, "X", "drop tokens less likely than this"),
    "eta_cutoff": _value(float, "X", "the same, but lower where the entropy is high"),
    "xtc_probability": _value(float, "X", "XTC: how often to drop the top choices"),
    "xtc_threshold": _value(float, "X", "XTC: the probability of a top choice"),
    "tau": _value(float, "X", "mirostat: the surprise to aim for, in bits"),
    "eta": _value(float, "X", "mirostat: how fast it corrects"),
    "num_beams": _value(int, "N", "beams to keep"),
    "length_penalty": _value(float, "X", "beams: higher favours longer sequences"),
    "length_normalization": _value(_word, "{power,gnmt}", "beams: how length counts"),
    "early_stopping": _switch("true,false,never", "beams: when a search ends"),
    "renormalize": _switch("true,false", "beams: log-softmax again after penalties"),
    "num_groups": _value(int, "N", "group_beam: groups, which must divide the beams"),
    "diversity_penalty": _value(float, "X", "group_beam: the cost of another's token"),
    "alpha": _value(float, "X", "contrastive: the weight of similarity, 0 to 1"),
    "num_speculative_tokens": _value(int, "N", "speculation: draft tokens a round"),
    "max_ngram_size": _value(int, "N", "prompt_lookup: the most tokens to look up"),
    "base_sampler": _value(
        str, "NAME", "speculation: the sampler that takes the other flags"
    ),
    **{
        name: _PARSERS[keyword.kind.name](keyword.help)
        for name, keyword in KEYWORDS.items()
    },
    "batch_beams": _switch("auto,true,false", "one model call for all beams"),
    "num_return_sequences": _value(int, "N", "sequences to print"),
    "jit_compile": _switch("auto,true,false", "compile with XLA"),
    "run_eagerly": _switch("true,false", "run in Python, for debugging"),
}


def flag_name(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def add_sampler_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sampler")
    group.add_argument(
        "--sampler",
        metavar="NAME",
        help=f"{', '.join(NAMES)}, or model for the checkpoint's own (default: "
        "top_k, or the first that takes the flags)",
    )
    group.add_argument(
        "--draft-model", metavar="MODEL", help="for the speculative sampler; as --model"
    )
    for setting, options in SETTINGS.items():
        group.add_argument(flag_name(setting), **options)


def given_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The value of each sampler flag that was given, as a sampler takes it."""
    given = {k: x for k, x in vars(args).items() if k in SETTINGS and x is not None}
    for name in given.keys() & KEYWORDS.keys():
        if KEYWORDS[name].kind.name == "ids":  # `1,2 3` is one list.
            given[name] = [token for part in given[name] for token in part]
    return given

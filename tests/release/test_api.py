"""The public API. `api.txt` may gain lines and optional arguments, and lose nothing.

`python -m tests.release.test_api` prints today's.
"""

import argparse
import dataclasses
import enum
import inspect
from pathlib import Path

import keras

import keras_samplers as ks
from keras_samplers.cli.parser import make_parser
from keras_samplers.decoding.drivers import next_form, short_form
from keras_samplers.logits.logits_processor import Context
from tests.support.models import alphabet


def signature(function, skip=0):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters]
    return str(inspect.Signature(bare[skip:]))


def members(name, cls):
    """What this package adds to `cls`, other than through a public base."""
    bases = [getattr(ks, x) for x in ks.__all__ if getattr(ks, x) in cls.__mro__[1:]]
    inherited = {owner for base in bases for owner in base.__mro__}
    owners = [x for x in cls.__mro__ if x.__module__.startswith("keras_samplers")]
    names = {key for owner in owners if owner not in inherited for key in vars(owner)}
    for key in sorted(x for x in names if not x.startswith("_") or x == "__call__"):
        value = getattr(cls, key)
        arguments = (
            signature(value, inspect.isfunction(value)) if callable(value) else ""
        )
        yield f"{name}.{key}{arguments}"


def describe(name, value):
    if inspect.isfunction(value):
        yield name + signature(value)
    elif issubclass(value, enum.Enum):
        yield from (f"{name}.{x.name} = {x.value}" for x in value)
    elif dataclasses.is_dataclass(value):
        yield from (f"{name}.{x.name}" for x in dataclasses.fields(value))
    else:
        public = (*(getattr(ks, x) for x in ks.__all__), keras.Model, object)
        base = next(x for x in value.__mro__[1:] if x in public)
        arguments = (
            "()" if value.__init__ is object.__init__ else signature(value.__init__, 1)
        )
        yield f"{name}{arguments}: {base.__name__}"
        yield from members(name, value)


def flags(name, parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command, subparser in action.choices.items():
                yield from flags(f"{name} {command}", subparser)
        elif action.dest != "help":
            spelling = " ".join(action.option_strings) or action.metavar
            choices = f" {{{','.join(action.choices)}}}" if action.choices else ""
            yield f"{name} {spelling}{choices}"


def api():
    for name in ks.__all__:
        yield from describe(name, getattr(ks, name))
    yield f"sampler{signature(next_form.run, 2)}"
    yield f"sampler{signature(short_form.run, 1)}"
    wrapper = ks.Generator(alphabet())
    attributes = vars(wrapper).keys() - vars(keras.Model()).keys()
    yield from (f"generator.{x}" for x in sorted(attributes) if not x.startswith("_"))
    search = ks.GreedySampler().start([[0]], 1)
    yield from members("search", type(search))
    yield from (f"search.{x}" for x in vars(search) if not x.startswith("_"))
    yield from (f"context.{name}" for name in Context._fields)
    yield from flags("keras-samplers", make_parser())


def test_the_api_is_the_pinned_one():
    assert list(api()) == Path(__file__).with_name("api.txt").read_text().splitlines()


def test_nothing_else_looks_public():
    names = {x for x in vars(ks) if not inspect.ismodule(getattr(ks, x))}
    assert {x for x in names if not x.startswith("_")} == set(ks.__all__)


if __name__ == "__main__":
    print(*api(), sep="\n")

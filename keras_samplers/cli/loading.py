"""Starts Keras without TensorFlow's chatter, and makes the generator of the flags."""

import argparse
import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import keras_samplers as ks
from keras_samplers.cli import model_files
from keras_samplers.cli.files.fields import Prompt
from keras_samplers.cli.flags import sampler_flags
from keras_samplers.cli.line_settings import (
    FileLineSettings,
    LineSettings,
    ModelLineSettings,
    StoredSampler,
)
from keras_samplers.process import native_logs
from keras_samplers.settings import resolver
from keras_samplers.settings.resolver import Values
from keras_samplers.settings.table import MODE_SETTINGS


class LoadedModel(NamedTuple):
    """A model that is ready to generate.

    Attributes:
        generator: A compiled `Generator`, or the result of `load_litert`.
        lines: The settings of each line.
        digests: Computes the digests by which an output file identifies the model and
            any draft model. It reads all the weights, so it is called only if needed.
    """

    generator: Any
    lines: LineSettings
    digests: Callable[[], dict[str, str | None]]


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hides what TensorFlow's native code prints when it starts or converts."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with native_logs.hidden():
        yield


def load(args: argparse.Namespace) -> tuple[Any, Values]:
    """`LoadedModel.generator`, and the arguments that the flags give to its calls."""
    generator, lines, _ = load_for_prompts(args, [])
    call_arguments = lines.default.options | {"constraint": lines.default.constraint}
    call_arguments |= lines.default.chat
    call_arguments["strip_prompt"] = bool(call_arguments["strip_prompt"])
    if model_files.is_exported(args.model):
        call_arguments |= {"sampler": lines.default.sampler, "seed": args.seed}
    return generator, call_arguments


def load_for_prompts(
    args: argparse.Namespace, prompts: Iterable[Prompt]
) -> LoadedModel:
    """Loads `--model`, and checks the settings of the flags and of each prompt."""
    if model_files.is_exported(args.model):
        return _load_exported_file(args, prompts)
    _start_keras(args)
    # The model is opened at first need, so that bad settings fail before a download.
    open_model = functools.cache(lambda: model_files.open_model(args.model))

    @functools.cache
    def load_checkpoint_sampler() -> StoredSampler:
        open_model().sampler = "model"
        return _stored_sampler(open_model())

    is_saved = model_files.is_saved(args.model)
    saved_sampler = _stored_sampler(open_model()) if is_saved else None
    lines = ModelLineSettings(args, saved_sampler, load_checkpoint_sampler)
    lines.check(prompts)

    generator = open_model()
    mode = {}
    if is_saved and args.jit_compile is None and args.run_eagerly is None:
        saved_config = generator.get_config()["decoding"]
        mode = {name: saved_config[name] for name in MODE_SETTINGS}
    draft_model = model_files.open_model(args.draft_model) if args.draft_model else None
    generator.compile(sampler=lines.default.sampler, draft_model=draft_model, **mode)

    def digests() -> dict[str, str | None]:
        models = {"model": generator, "draft_model": draft_model}
        return {
            name: None if model is None else model_files.weights_digest(model)
            for name, model in models.items()
        }

    return LoadedModel(generator, lines, digests)


def keeps_checkpoint_sampler(args: argparse.Namespace) -> bool:
    """Whether `--model` is a checkpoint, and no flag asks for another kind of search.

    A `.keras` or `.tflite` file has its own sampler, which is the default already.
    """
    is_file = model_files.is_saved(args.model) or model_files.is_exported(args.model)
    if is_file or args.sampler or args.draft_model or args.temperature:
        return False
    return all(resolver.accepts("greedy", name) for name in sampler_flags.values(args))


def load_without_sampler(args: argparse.Namespace) -> "ks.Generator":
    """Loads `--model` for a command that has no sampler flags."""
    _start_keras(args)
    return model_files.open_model(args.model)


def _load_exported_file(
    args: argparse.Namespace, prompts: Iterable[Prompt]
) -> LoadedModel:
    native_logs.hide_at_exit()
    with quiet():
        file = ks.load_litert(args.model)
    lines = FileLineSettings(args, file)
    lines.check(prompts)
    return LoadedModel(
        file, lines, lambda: {"model": model_files.file_digest(args.model)}
    )


def _stored_sampler(generator: "ks.Generator") -> StoredSampler:
    call_defaults = generator.get_config()["decoding"]["call_defaults"]
    return StoredSampler(generator.sampler, call_defaults.get("stop_strings"))


def _start_keras(args: argparse.Namespace) -> None:
    if args.compilation_cache:
        _enable_compilation_cache()
    if sys.stderr.isatty():
        print("Starting Keras...", file=sys.stderr)
    with quiet():
        # TensorFlow logs what it finds when it first compiles, so that is done here.
        ks.GreedySampler(jit_compile=True).sample([0.0])


def _enable_compilation_cache() -> None:
    try:
        ks.enable_compilation_cache()
    except OSError as error:
        warnings.warn(f"Compiled programs are not kept. {error}", stacklevel=1)
    except RuntimeError:  # A program that calls `main` has started TensorFlow itself.
        return

"""Makes the `Generator` that the flags describe, without TensorFlow's chatter."""

import argparse
import contextlib
import functools
import hashlib
import os
import sys
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import keras_samplers as ks
from keras_samplers import _checkpoint_files, _native_logs
from keras_samplers.cli.files import failures
from keras_samplers.cli.files.fields import Prompt
from keras_samplers.cli.line_settings import FileLineSettings, LineSettings, Stored


class Loaded(NamedTuple):
    generator: Any
    lines: LineSettings
    digests: Callable[[], dict[str, str | None]]  # What an output file knows it by.


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hides what TensorFlow's native code prints when it starts or converts."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with _native_logs.hidden():
        yield


def load(args: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    """The generator, and the arguments that the flags give to each of its calls."""
    generator, lines, _ = load_for(args, [])
    arguments = lines.default.options | {"constraint": lines.default.constraint}
    arguments["strip_prompt"] = bool(arguments["strip_prompt"])
    if is_exported(args.model):
        arguments |= {"sampler": lines.default.sampler, "seed": args.seed}
    return generator, arguments


def load_for(args: argparse.Namespace, prompts: Iterable[Prompt]) -> Loaded:
    """Bad settings, in the flags or a line, fail before a model is downloaded."""
    if is_exported(args.model):
        return _load_file(args, prompts)
    _start(args)
    model = functools.cache(lambda: _open(args.model))

    @functools.cache
    def own() -> Stored:
        model().sampler = "model"
        return _stored(model())

    saved = _stored(model()) if _is_saved(args.model) else None
    lines = LineSettings(args, saved, own)
    lines.check(prompts)
    generator, mode = model(), {}
    if saved and args.jit_compile is None and args.run_eagerly is None:
        stored = generator.get_config()["decoding"]
        mode = {name: stored[name] for name in ("jit_compile", "run_eagerly")}
    draft = args.draft_model and _open(args.draft_model)
    generator.compile(sampler=lines.default.sampler, draft_model=draft, **mode)
    both = {"model": generator, "draft_model": draft}
    return Loaded(
        generator, lines, lambda: {k: x and digest(x) for k, x in both.items()}
    )


def load_alone(args: argparse.Namespace) -> Any:
    """The generator, for a command that has no sampler."""
    _start(args)
    return _open(args.model)


def _start(args: argparse.Namespace) -> None:
    if args.compilation_cache:
        _enable_the_cache()
    if sys.stderr.isatty():
        print("Starting Keras...", file=sys.stderr)
    with quiet():
        _start_the_backend()


def is_exported(name: str) -> bool:
    return name.lower().endswith(".tflite")


def _load_file(args: argparse.Namespace, prompts: Iterable[Prompt]) -> Loaded:
    _native_logs.hide_at_exit()
    with quiet():
        file = ks.load_litert(args.model)
    lines = FileLineSettings(args, file)
    lines.check(prompts)

    def digests() -> dict[str, str | None]:
        with open(args.model, "rb") as content:
            return {"model": hashlib.file_digest(content, "sha256").hexdigest()[:16]}

    return Loaded(file, lines, digests)


def digest(generator: Any) -> str:
    """Knows a model by its weights, wherever it is stored, in whichever order."""
    digests = sorted(
        hashlib.sha256(weight.numpy().ravel().view("uint8").data).digest()
        for weight in generator.model.weights
    )
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def _stored(generator: Any) -> Stored:
    defaults = generator.get_config()["decoding"]["call_defaults"]
    return Stored(generator.sampler, defaults.get("stop_strings"))


def _enable_the_cache() -> None:
    try:
        ks.enable_compilation_cache()
    except OSError as error:
        warnings.warn(f"Compiled programs are not kept. {error}", stacklevel=1)
    except RuntimeError:  # A program that calls `main` has started TensorFlow itself.
        return


def _start_the_backend() -> None:
    """TensorFlow logs what it finds when it first compiles, so that is done here."""
    ks.GreedySampler(jit_compile=True).sample([0.0])


def _is_saved(name: str) -> bool:
    return name.lower().endswith(".keras")


def _without_preprocessor(name: str) -> dict[str, None]:
    """KerasHub's takes seconds to build, and a `tokenizer.json` serves in its place."""
    with contextlib.suppress(Exception):  # `from_preset` will say what is wrong.
        files = _checkpoint_files.pinned(name)
        config = _checkpoint_files.find(files, "config.json")
        is_checkpoint = config and "model_type" in _checkpoint_files.read_object(config)
        if is_checkpoint and _checkpoint_files.find(files, "tokenizer.json"):
            return {"preprocessor": None}
    return {}


def _open(name: str) -> Any:
    import keras

    try:
        if not _is_saved(name):
            return ks.Generator.from_preset(name, **_without_preprocessor(name))
        _check_archive(name)
        model = keras.saving.load_model(name, compile=False)
        return model if isinstance(model, ks.Generator) else ks.Generator(model)
    except Exception as error:  # Each library raises its own for a damaged file.
        cause = getattr(error, "strerror", None) or failures.cause(error)
        raise ValueError(f"Cannot load {name}: {cause}") from error


def _check_archive(path: str) -> None:
    """Keras reports any fault as a missing file, and reads weights unchecked."""
    if "://" in path or os.path.isdir(path):
        return
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                damaged, names = archive.testzip(), archive.namelist()
        except Exception:
            raise ValueError("It is cut short or damaged, or no .keras file.") from None
    if damaged:
        raise ValueError(f"It is damaged: {damaged} in it fails its checksum.")
    if "config.json" not in names:
        raise ValueError("It lacks its config.json.")
    if not any(x.startswith("model.weights") for x in names):
        raise ValueError("It lacks its weights.")

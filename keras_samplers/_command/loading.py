"""Makes the `Generator` that the flags describe, without TensorFlow's chatter."""

import argparse
import contextlib
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

from keras_samplers._command import flags


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hides what TensorFlow's native code prints when it starts or converts.

    Some of it ignores every setting, so the file descriptor itself is redirected.
    Python's warnings are held back until the end.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.stderr.flush()
    terminal = os.dup(2)
    with tempfile.TemporaryFile() as sink, warnings.catch_warnings(record=True) as held:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(terminal, 2)
            os.close(terminal)
    for x in held:
        warnings.showwarning(x.message, x.category, x.filename, x.lineno)


def load(args: argparse.Namespace) -> Any:
    """Bad settings fail before a model is downloaded."""
    with quiet():
        from keras_samplers import backend

        backend.warm_up()
    saved = _open(args.model) if _is_saved(args.model) else None
    sampler = flags.make_sampler(args, saved and saved.sampler)
    if sampler._calls.method.needs_draft and not args.draft_model:
        raise ValueError("The speculative sampler needs a `--draft-model`.")
    generator, mode = saved or _open(args.model), {}
    if args.jit_compile is None and args.run_eagerly is None:
        mode = generator._mode_flags()
    draft = args.draft_model and _open(args.draft_model)
    generator.compile(sampler=sampler, draft_model=draft, **mode)
    return generator


def _is_saved(name: str) -> bool:
    return name.endswith(".keras")


def _open(name: str) -> Any:
    import keras

    from keras_samplers.models.generator import Generator

    if not _is_saved(name):
        return Generator.from_preset(name)
    model = keras.saving.load_model(name, compile=False)
    return model if isinstance(model, Generator) else Generator(model)

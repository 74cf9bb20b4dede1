"""Converts a SavedModel to a TFLite file of builtin ops, and runs it."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

SIGNATURES = ("generate", "prefill", "step")


def check_installed() -> None:
    try:
        import ai_edge_litert.interpreter  # noqa: F401
    except ImportError as error:
        raise ImportError(
            "Export checks a LiteRT file by running it, which needs the runtime. In "
            f'this project\'s folder, run `pip install ".[litert]"`. Received: {error}'
        ) from error


def convert(folder: Path, path: Path, int8: bool) -> None:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder), list(SIGNATURES))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
    try:
        content = converter.convert()
    except Exception as error:  # The converter's own class is not public.
        raise ValueError(_explain(str(error))) from None
    converted = path.with_name("converted") if int8 else path
    converted.write_bytes(content)
    if int8:
        from keras_samplers.models.export import tied

        tied.share_embeddings(converted, path)


def _explain(log: str) -> str:
    """The converter's log runs to thousands of lines."""
    advice = 'The format "tf_saved_model" takes any op.'
    names = re.findall(r"'tf\.(\w+)' op", log) + re.findall(
        r"operation 'tf\.(\w+)'", log
    )
    if names:
        return (
            "The model or the sampler uses ops that LiteRT has no builtin for, "
            f"on these types. {advice} Received: ops={', '.join(sorted(set(names)))}"
        )
    if failed := re.search(r'fused\["(\w+):', log):
        return (
            f"An op does not convert as it is used; a fixed `batch_size` may help. "
            f"{advice} Received: ops={failed[1]}"
        )
    first = re.search(r"error: (.{0,300})", log)
    return (
        f"The conversion failed. {advice} Received: {first[1] if first else log[:300]}"
    )


def load(path: Path) -> dict[str, Callable[..., Any]]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=str(path))
    return {name: interpreter.get_signature_runner(name) for name in SIGNATURES}

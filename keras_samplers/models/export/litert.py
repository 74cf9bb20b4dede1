"""Converts a SavedModel to a TFLite file of builtin ops."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

import tensorflow as tf

from keras_samplers.models.litert.manifest import SIGNATURES

_ADVICE = 'The format "tf_saved_model" takes any op.'


def check_installed() -> None:
    if not hasattr(getattr(tf, "lite", None), "TFLiteConverter"):
        raise ImportError(
            "Export to LiteRT needs `tf.lite`, which this TensorFlow lacks. Install "
            f'"tensorflow<2.23". Received: tensorflow {tf.__version__}'
        )
    try:
        import ai_edge_litert.interpreter  # noqa: F401
    except ImportError as error:
        raise ImportError(
            "Export checks a LiteRT file by running it, which needs the runtime. In "
            f'this project\'s folder, run `pip install ".[litert]"`. Received: {error}'
        ) from error


def convert(folder: Path) -> bytes:
    """An op with no builtin becomes a custom op, as the stand-ins for weights must."""
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder), list(SIGNATURES))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    converter.allow_custom_ops = True
    converter.exclude_conversion_metadata = True  # Adding it rewrites the whole file.
    # Or it may find that out by failing once, and say so.
    converter._experimental_guarantee_all_funcs_one_use = True
    try:
        return converter.convert()
    except Exception as error:  # The converter's own class is not public.
        _explain(str(error))


def refuse_ops(names: Iterable[str]) -> NoReturn:
    raise ValueError(
        "The model or the sampler uses ops that LiteRT has no builtin for, "
        f"on these types. {_ADVICE} Received: ops={', '.join(sorted(set(names)))}"
    ) from None


def _explain(log: str) -> NoReturn:
    """The converter's log runs to thousands of lines."""
    if names := re.findall(r"(?:operation )?'tf\.(\w+)'", log):
        refuse_ops(names)
    if failed := re.search(r'fused\["(\w+):', log):
        raise ValueError(
            "An op does not convert as it is used; a fixed `batch_size` may help. "
            f"{_ADVICE} Received: ops={failed[1]}"
        ) from None
    first = re.search(r"error: (.{0,300})", log)
    cause = first[1] if first else log[:300]
    raise ValueError(f"The conversion failed. {_ADVICE} Received: {cause}") from None

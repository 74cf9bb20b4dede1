"""Converts a SavedModel with `tf.lite`, and explains in one line why that failed."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

import tensorflow as tf

_ADVICE = 'The format "tf_saved_model" takes any op.'


def check_installed() -> None:
    """Raises `ImportError` unless both the converter and the runtime are installed."""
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


def convert(folder: Path, signature_names: list[str]) -> bytes:
    """Converts the SavedModel in `folder`, and returns the flatbuffer.

    An op that LiteRT has no builtin for becomes a custom op, because the stand-ins for
    the weights have to pass through. The caller refuses any custom op that is left
    once the weights are in.
    """
    # `from_saved_model` returns this too, but first loads the whole model in Python.
    from tensorflow.lite.python.lite import TFLiteSavedModelConverterV2

    tags = {tf.saved_model.SERVING}
    converter = TFLiteSavedModelConverterV2(str(folder), tags, signature_names)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    converter.allow_custom_ops = True
    converter.exclude_conversion_metadata = True  # Adding it rewrites the whole file.
    # Otherwise the converter may fail once, print that, and try again with this flag.
    converter._experimental_guarantee_all_funcs_one_use = True
    # Here it would only merge equal buffers, which `FlatbufferFile` does far sooner.
    converter._optimize_tflite_model = lambda content, *_, **__: content
    try:
        return converter.convert()
    except Exception as error:  # The converter's own error class is not public.
        _raise_with_cause(str(error))


def refuse_ops(names: Iterable[str]) -> NoReturn:
    """Raises a `ValueError` that names the TensorFlow ops which do not convert."""
    raise ValueError(
        "The model or the sampler uses ops that LiteRT has no builtin for, "
        f"on these types. {_ADVICE} Received: ops={', '.join(sorted(set(names)))}"
    ) from None


def _raise_with_cause(log: str) -> NoReturn:
    """Raises a short `ValueError` for the converter's log of thousands of lines."""
    if op_names := re.findall(r"(?:operation )?'tf\.(\w+)'", log):
        refuse_ops(op_names)
    if failed_op := re.search(r'fused\["(\w+):', log):
        raise ValueError(
            "An op does not convert as it is used; a fixed `batch_size` may help. "
            f"{_ADVICE} Received: ops={failed_op[1]}"
        ) from None
    first_error = re.search(r"error: (.{0,300})", log)
    cause = first_error[1] if first_error else log[:300]
    raise ValueError(f"The conversion failed. {_ADVICE} Received: {cause}") from None

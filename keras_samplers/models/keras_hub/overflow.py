"""Refuses the layers of KerasHub in which float16 overflows without a trace.

Elsewhere an overflow reaches the logits as NaN, and ends its row with a warning.
"""

import keras

from keras_samplers.models.keras_hub import private

_LAYERS_THAT_HIDE_OVERFLOW = {
    # They square their input in float16, and so give zeros for values above 256.
    "EdRecRMSNormalization",
    "Gemma3nTextModel",
    "T5LayerNorm",
    # They clip the residual stream to the range of float16.
    "Gemma3DecoderBlock",
    "Gemma4TextDecoderBlock",
}


def refuse_hidden_overflow(model: keras.Model) -> None:
    """Raises if running `model`'s own layers may silently give wrong logits."""
    for layer in private.all_layers(model):
        class_names = {base.__name__ for base in type(layer).__mro__}
        hides_overflow = class_names & _LAYERS_THAT_HIDE_OVERFLOW
        if hides_overflow and layer.compute_dtype == "float16":
            raise ValueError(
                f"KerasHub's {type(layer).__name__} silently gives wrong values where "
                "float16 overflows. Load the model in bfloat16 or float32. "
                f"Received: dtype={layer.dtype_policy.name!r}"
            )

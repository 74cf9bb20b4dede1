"""An `EncoderDecoderSpec` as the manifest holds it, and the inputs that it implies."""

from typing import Any, TypeAlias

import numpy as np

from keras_samplers.litert.runtime import tokenizer
from keras_samplers.litert.runtime.tokenizer import SourceTokenizer, StoredTokenizer
from keras_samplers.speech.whisper_spec import WhisperSpec
from keras_samplers.text.encoder_decoder_spec import EncoderDecoderSpec, Shape
from keras_samplers.text.tokenizer import Padding

StoredSpec: TypeAlias = dict[str, Any]  # A JSON object.

_PLAIN_FIELDS = (
    "start_token_id",
    "end_token_id",
    "takes_ids",
    "paddable",
    "takes_mask",
    "min_source_length",
    "max_source_length",
    "source_vocab_size",
)


def to_stored(
    spec: EncoderDecoderSpec,
    source_tokenizer: StoredTokenizer | None,
    source_padding: Padding | None,
) -> StoredSpec:
    """The value of `Manifest.encoder_decoder`.

    Args:
        spec: The sources that the file takes.
        source_tokenizer: The one that reads source texts, even if it is the target's.
        source_padding: What the original of that tokenizer pads its texts to.
    """
    if isinstance(spec, WhisperSpec):
        return {"whisper": spec.get_config()}
    return {name: getattr(spec, name) for name in _PLAIN_FIELDS} | {
        "source_shape": list(spec.source_shape),
        "source_tokenizer": source_tokenizer,
        "source_padding": source_padding and source_padding._asdict(),
    }


def from_stored(stored: StoredSpec | None) -> EncoderDecoderSpec | None:
    """Reads what `to_stored` wrote. Another model's file has `None`."""
    if stored is None:
        return None
    if "whisper" in stored:
        return WhisperSpec.from_config(stored["whisper"])
    copy = tokenizer.from_stored(stored["source_tokenizer"], seq2seq=False)
    padding = stored["source_padding"] and Padding(**stored["source_padding"])
    return EncoderDecoderSpec(
        **{name: stored[name] for name in _PLAIN_FIELDS},
        source_shape=tuple(stored["source_shape"]),
        source_tokenizer=SourceTokenizer(copy, padding),
        limit_name="the file's `source_shape`",
    )


def buffer_shape(spec: EncoderDecoderSpec) -> Shape:
    """The shape of one row of the file's source input, by the file's own `spec`."""
    sizes = [spec.max_source_length] if spec.takes_ids else spec.source_shape
    return tuple(np.array(sizes, int).tolist())

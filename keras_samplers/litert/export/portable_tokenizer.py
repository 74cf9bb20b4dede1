"""Turns a model's tokenizer into JSON that a file can hold, and that needs no Keras.

`litert/runtime/tokenizer.py` describes the two stored forms, and reads them.
"""

import base64
import json
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_samplers.litert.runtime.tokenizer import StoredTokenizer, from_stored
from keras_samplers.text.encoder_decoder_spec import EncoderDecoderSpec
from keras_samplers.text.hugging_face.checkpoint import Checkpoint
from keras_samplers.text.hugging_face.checkpoint_tokenizer import CheckpointTokenizer
from keras_samplers.text.prompt_batch import SOURCE_IDS
from keras_samplers.text.tokenizer import Tokenizer

_PROBE_TEXT = "The quick fox's 12 caf\u00e9s,\n\n  (and more)."
_FEW_IDS = 256  # To draw from, if a tokenizer does not list its tokens.


def to_stored(
    tokenizer: Tokenizer | None,
    checkpoint: Checkpoint | None,
    seq2seq: bool,
    vocab_size: int,
) -> StoredTokenizer | None:
    """The tokenizer as the manifest holds it, or `None` if the file can have none."""

    def behave_alike(original: Tokenizer, copy: Tokenizer) -> bool:
        rows = np.random.default_rng(0).integers(1, vocab_size, (16, 3)).tolist()
        texts = original.decode(rows)
        return copy.decode(rows) == texts and _encode_alike(original, copy, texts)

    return _tested_copy(
        tokenizer,
        checkpoint,
        lambda original: _convert(original, seq2seq),
        lambda original, stored: behave_alike(original, _restored(stored, seq2seq)),
        "The file has no tokenizer, so `load_litert` will take only ids",
    )


def for_sources(
    tokenizer: Tokenizer, checkpoint: Checkpoint | None
) -> StoredTokenizer | None:
    """As `to_stored`, for the tokenizer that reads an `EncoderDecoder`'s sources."""

    def is_faithful(original: Tokenizer, stored: StoredTokenizer) -> bool:
        size = len(original.vocabulary) or _FEW_IDS
        rows = np.random.default_rng(0).integers(1, size, (16, 3)).tolist()
        return _encode_alike(original, _restored(stored), original.decode(rows))

    return _tested_copy(
        tokenizer,
        checkpoint,
        _convert,
        is_faithful,
        "The file has no source tokenizer, so `load_litert` will take only ids",
    )


def for_answers(
    tokenizer: Tokenizer | None,
    checkpoint: Checkpoint | None,
    spec: EncoderDecoderSpec,
    vocab_size: int,
) -> StoredTokenizer | None:
    """As `to_stored`, for an `EncoderDecoder`'s answers. It only has to decode."""
    if isinstance(tokenizer, CheckpointTokenizer) and checkpoint is not None:
        hidden_ids = [i for i in range(vocab_size) if not tokenizer.has_text(i)]
        return checkpoint.files | {"hidden_ids": hidden_ids}

    def convert(original: Tokenizer) -> StoredTokenizer | None:
        stored = _convert(original, encodes=False)
        if stored is None:
            return None
        hidden_ids = {spec.start_token_id, *stored.get("hidden_ids", ())}
        if isinstance(original.wrapped, keras.layers.TextVectorization):
            hidden_ids.add(0)  # Its padding.
        return stored | {"hidden_ids": sorted(hidden_ids)}

    def is_faithful(original: Tokenizer, stored: StoredTokenizer) -> bool:
        rng = np.random.default_rng(0)
        rows = rng.integers(vocab_size, size=(16, 3)).tolist()
        rows.append(list(range(vocab_size)))
        return _restored(stored).decode(rows) == original.decode(rows)

    return _tested_copy(
        tokenizer,
        checkpoint,
        convert,
        is_faithful,
        "The file has no tokenizer for answers, so `load_litert` will give only ids",
    )


def _tested_copy(
    tokenizer: Tokenizer | None,
    checkpoint: Checkpoint | None,
    convert: Callable[[Tokenizer], StoredTokenizer | None],
    is_faithful: Callable[[Tokenizer, StoredTokenizer], bool],
    consequence: str,
) -> StoredTokenizer | None:
    """Stores a checkpoint's tokenizer as its own files, and converts any other.

    If it cannot be converted, or the copy is not faithful, this warns of the
    `consequence` and returns `None`.
    """
    if tokenizer is None:
        return None
    if isinstance(tokenizer, CheckpointTokenizer) and checkpoint is not None:
        return checkpoint.files
    try:
        stored = convert(tokenizer)
        if stored is None:
            cause = "It is of no kind that can be stored"
        elif is_faithful(tokenizer, stored):
            return stored
        else:
            cause = "Its stored form would give other ids or texts"
    except Exception as error:  # A tokenizer may be anybody's code.
        cause = f"{type(error).__name__}: {error}"
    warnings.warn(
        f"{consequence}. {cause}. "
        f"Received: tokenizer={type(tokenizer.wrapped).__name__}",
        stacklevel=3,
    )
    return None


def _restored(stored: StoredTokenizer, seq2seq: bool = False) -> Tokenizer:
    copy = from_stored(stored, seq2seq)
    assert copy is not None
    return copy


def _encode(tokenizer: Tokenizer, text: str) -> list[int]:
    """The text's ids, with special tokens. A seq2seq model's encoder gets these."""
    prompts = tokenizer.encode([text])
    return prompts.model_inputs.get(SOURCE_IDS, prompts.token_ids)[0].tolist()


def _surrounding_ids(tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """The special ids that the tokenizer puts before each text, and those after it.

    The empty text has just these. Those that also begin a longer text come before.
    """
    special_ids = _encode(tokenizer, "")
    probe_ids = _encode(tokenizer, "a" if tokenizer.padding else _PROBE_TEXT)
    num_before = len(special_ids)
    while probe_ids[:num_before] != special_ids[:num_before]:
        num_before -= 1
    return special_ids[:num_before], special_ids[num_before:]


def _convert(
    tokenizer: Tokenizer, seq2seq: bool = False, encodes: bool = True
) -> StoredTokenizer | None:
    """The tokenizer in a stored form, or `None` if it is of no kind that has one.

    Args:
        tokenizer: The original.
        seq2seq: Whether it also makes the start of a KerasHub task's decoder.
        encodes: Whether the copy has to read texts, and not only to write them.
    """
    decoder_start = None
    if seq2seq:
        decoder_start = tokenizer.encode([_PROBE_TEXT]).token_ids[0].tolist()
    ids_before, ids_after = _surrounding_ids(tokenizer)

    sentencepiece_model = getattr(tokenizer.wrapped, "proto", None)
    if isinstance(sentencepiece_model, bytes):
        special_tokens = tokenizer.special_tokens
        hidden_ids = [
            token_id
            for token_id in special_tokens.values()
            if not tokenizer.decode([[token_id]])[0]
        ]
        return {
            "sentencepiece": base64.b64encode(sentencepiece_model).decode(),
            "before": ids_before,
            "after": ids_after,
            "decoder_start": decoder_start,
            "stop_ids": tokenizer.stop_ids,
            "special_tokens": special_tokens,
            "named_tokens": tokenizer.named_tokens,
            "hidden_ids": hidden_ids,
        }

    library_tokenizer = _in_tokenizers_library(tokenizer.wrapped, encodes)
    if library_tokenizer is None:
        return None
    definition = json.loads(library_tokenizer.to_str())
    definition["post_processor"] = _post_processor(ids_before, ids_after)
    config: dict[str, object] = {"eos_token_id": tokenizer.stop_ids}
    # The copy would take a named token for a special one, which WordPiece does not.
    named_tokens = {} if _is_word_piece(tokenizer.wrapped) else tokenizer.named_tokens
    if decoder_start:
        config["decoder_start_token_id"] = decoder_start[0]
    return {
        "tokenizer.json": json.dumps(definition),
        "tokenizer_config.json": json.dumps(named_tokens),
        "config.json": json.dumps(config),
    }


def _is_word_piece(wrapped: object) -> bool:
    """Whether it is KerasHub's `WordPieceTokenizer`, and splits texts into words."""
    return hasattr(wrapped, "suffix_indicator") and getattr(wrapped, "split", False)


def _post_processor(ids_before: list[int], ids_after: list[int]) -> dict[str, object]:
    """The `post_processor` of a `tokenizer.json` that puts these ids around a text."""
    names = {token_id: f"<{token_id}>" for token_id in ids_before + ids_after}

    def special_token(token_id: int) -> dict[str, object]:
        return {"SpecialToken": {"id": names[token_id], "type_id": 0}}

    first_text = {"Sequence": {"id": "A", "type_id": 0}}
    second_text = {"Sequence": {"id": "B", "type_id": 0}}
    return {
        "type": "TemplateProcessing",
        "single": [
            *map(special_token, ids_before),
            first_text,
            *map(special_token, ids_after),
        ],
        "pair": [first_text, second_text],
        "special_tokens": {
            name: {"id": name, "ids": [token_id], "tokens": [name]}
            for token_id, name in names.items()
        },
    }


def _in_tokenizers_library(wrapped: object, encodes: bool) -> Any:
    """A `tokenizers.Tokenizer` that acts like the user's tokenizer, or `None`."""
    from keras_samplers.litert.export import word_tokenizers  # It needs `tokenizers`.

    if isinstance(wrapped, keras.layers.TextVectorization):
        return word_tokenizers.from_text_vectorization(wrapped, encodes)
    if _is_word_piece(wrapped):
        return word_tokenizers.from_word_piece(wrapped)
    candidates: list[Any] = [
        wrapped,
        getattr(wrapped, "backend_tokenizer", None),  # In Transformers.
        getattr(wrapped, "_tokenizer", None),  # In KerasHub.
    ]
    for candidate in candidates:
        if hasattr(candidate, "to_str"):
            return candidate.from_str(candidate.to_str())
    return None


def _encode_alike(original: Tokenizer, copy: Tokenizer, texts: list[str]) -> bool:
    """Whether both give the same ids for `texts`, for variants, and for a hard text."""
    probes = [_PROBE_TEXT]
    probes += [text for text in texts if text]
    probes += [text.upper() + "!" for text in texts]
    if original.padding is not None:  # It refuses a text beyond its fixed length.
        probes += _PROBE_TEXT.split()
        length = original.padding.length
        probes = [text for text in probes if len(_encode(copy, text)) < length]
    return all(_encode(original, text) == _encode(copy, text) for text in probes)

"""A model's tokenizer, in a form that a file can hold and that needs no Keras."""

import base64
import json
import warnings
from typing import Any

import keras
import numpy as np

from keras_samplers.models.checkpoints.checkpoint import Checkpoint
from keras_samplers.models.litert.tokenizer import from_stored
from keras_samplers.models.prompts import SOURCE_IDS, Prompts
from keras_samplers.models.text.checkpoint_tokenizer import CheckpointTokenizer
from keras_samplers.models.text.tokenizers import Tokenizer

_PROBE = "The quick fox's 12 caf\u00e9s,\n\n  (and more)."
_PUNCTUATION = r"[!-/:-@\[-`{-~]"


def stored(
    tokenizer: Tokenizer | None,
    checkpoint: Checkpoint | None,
    seq2seq: bool,
    vocab_size: int,
) -> dict[str, Any] | None:
    """For the manifest. `None` unless it gives the ids and texts of `tokenizer`."""
    if tokenizer is None:
        return None
    if isinstance(tokenizer, CheckpointTokenizer) and checkpoint is not None:
        return checkpoint.files
    cause = "It is of no kind that can be stored"
    try:
        if (found := _converted(tokenizer, seq2seq)) is not None:
            if _agree(tokenizer, from_stored(found, seq2seq), vocab_size):
                return found
            cause = "Its stored form would give other ids or texts"
    except Exception as error:  # A tokenizer may be anybody's code.
        cause = f"{type(error).__name__}: {error}"
    warnings.warn(
        f"The file has no tokenizer, so `load_litert` will take only ids. {cause}. "
        f"Received: tokenizer={type(tokenizer.wrapped).__name__}",
        stacklevel=2,
    )
    return None


def _own_ids(prompts: Prompts) -> list[int]:
    return prompts.model_inputs.get(SOURCE_IDS, prompts.token_ids)[0].tolist()


def _converted(tokenizer: Tokenizer, seq2seq: bool) -> dict[str, Any] | None:
    prompts = tokenizer.encode([_PROBE])
    start = prompts.token_ids[0].tolist() if seq2seq else None
    # What stands around a text is what an empty one has too.
    added, whole = _own_ids(tokenizer.encode([""])), _own_ids(prompts)
    count = next(n for n in range(len(added), -1, -1) if whole[:n] == added[:n])
    before, after = added[:count], added[count:]
    special = tokenizer.special_tokens
    if isinstance(proto := getattr(tokenizer.wrapped, "proto", None), bytes):
        return {
            "sentencepiece": base64.b64encode(proto).decode(),
            "before": before,
            "after": after,
            "decoder_start": start,
            "stop_ids": tokenizer.stop_ids,
            "special_tokens": special,
            "named_tokens": tokenizer.named_tokens,
            "hidden_ids": [
                x for x in special.values() if not tokenizer.decode([[x]])[0]
            ],
        }
    if (own := _as_tokenizers(tokenizer.wrapped)) is None:
        return None
    definition = json.loads(own.to_str()) | {"post_processor": _adding(before, after)}
    config = {"eos_token_id": tokenizer.stop_ids}
    config |= {"decoder_start_token_id": start[0]} if start else {}
    return {
        "tokenizer.json": json.dumps(definition),
        "tokenizer_config.json": json.dumps(tokenizer.named_tokens),
        "config.json": json.dumps(config),
    }


def _adding(before: list[int], after: list[int]) -> dict[str, Any]:
    """The `post_processor` of a `tokenizer.json` that puts these ids around a text."""

    def token(number: int) -> dict[str, Any]:
        return {"SpecialToken": {"id": f"<{number}>", "type_id": 0}}

    text, second = ({"Sequence": {"id": x, "type_id": 0}} for x in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [*map(token, before), text, *map(token, after)],
        "pair": [text, second],
        "special_tokens": {
            f"<{x}>": {"id": f"<{x}>", "ids": [x], "tokens": [f"<{x}>"]}
            for x in before + after
        },
    }


def _as_tokenizers(wrapped: Any) -> Any:
    """A copy of it in the `tokenizers` library, or `None`."""
    if isinstance(wrapped, keras.layers.TextVectorization):
        return _word_level(wrapped)
    # In Transformers and in KerasHub, one of these does the work.
    inner = (getattr(wrapped, x, None) for x in ("backend_tokenizer", "_tokenizer"))
    own = next((x for x in (wrapped, *inner) if hasattr(x, "to_str")), None)
    return own and own.from_str(own.to_str())


def _word_level(layer: Any) -> Any:
    import tokenizers
    from tokenizers import Regex, normalizers, pre_tokenizers

    words, config = [*map(str, layer.get_vocabulary())], layer.get_config()
    ids = {word: i for i, word in enumerate(words)}
    made = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, words[1]))
    steps, standardize = [], str(config["standardize"])
    if standardize.startswith("lower"):  # The layer knows only ASCII's capitals.
        steps += [normalizers.Replace(chr(x), chr(x + 32)) for x in range(65, 91)]
    if standardize.endswith("strip_punctuation"):
        steps.append(normalizers.Replace(Regex(_PUNCTUATION), ""))
    made.normalizer = normalizers.Sequence(steps)
    made.pre_tokenizer = pre_tokenizers.Split(Regex(r"[ \t-\r]+"), "removed")
    if config["split"] == "character":
        made.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
        made.decoder = tokenizers.decoders.Fuse()
    return made


def _agree(original: Tokenizer, copy: Any, vocab_size: int) -> bool:
    rows = np.random.default_rng(0).integers(1, vocab_size, (16, 3)).tolist()
    texts = original.decode(rows)
    if copy.decode(rows) != texts:
        return False
    probes = [_PROBE, *filter(None, texts), *(x.upper() + "!" for x in texts)]
    return all(
        _own_ids(original.encode([x])) == _own_ids(copy.encode([x])) for x in probes
    )

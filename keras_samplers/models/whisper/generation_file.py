"""Reads Whisper's special tokens and its prompt from `generation_config.json`."""

from collections.abc import Callable
from typing import Any

from keras_samplers.arguments import checks
from keras_samplers.models.checkpoints.config import Config, ConfigKeys
from keras_samplers.models.checkpoints.refusals import require_one_of, unsupported
from keras_samplers.speech import languages
from keras_samplers.speech.whisper_spec import TASKS
from keras_samplers.text.hugging_face.checkpoint import Checkpoint

_FILE = "generation_config.json"
# The keys of that file that are the model's business, and no sampler's.
_KEYS = ConfigKeys(
    honoured=dict.fromkeys(
        (
            *("lang_to_id", "task_to_id", "language", "task", "forced_decoder_ids"),
            *("no_timestamps_token_id", "max_initial_timestamp_index"),
            *("return_timestamps", "prev_sot_token_id", "max_length", "max_new_tokens"),
            *("suppress_tokens", "begin_suppress_tokens"),
        )
    ),
    required={
        "condition_on_prev_tokens": (None, False),
        "compression_ratio_threshold": (None,),
        "logprob_threshold": (None,),
        "no_speech_threshold": (None,),
        "force_unique_generate_call": (None, False),
        "_detect_timestamp_from_logprob": (True,),
    },
    harmless=(
        *("alignment_heads", "is_multilingual", "num_frames"),
        # Whisper's `generate` sets these from its own arguments.
        *("do_sample", "temperature", "prompt_condition_type"),
    ),
)


def sampler_settings(generation_config: Config) -> Config:
    """The keys that describe a sampler, and not the model."""
    names = _KEYS.unknown(generation_config)
    return {name: generation_config[name] for name in names}


def read_special_tokens(config: Config, checkpoint: Checkpoint) -> Config:
    """The part of a `WhisperSpec`'s config that comes from the generation config."""
    stored = checkpoint.generation_config
    if _FILE not in checkpoint.files:
        stored = {"begin_suppress_tokens": config["begin_suppress_tokens"]} | stored
    generation = _KEYS.read(stored, _FILE)

    def token_id(key: str, value: Any) -> int:
        if type(value) is not int or not 0 <= value < config["vocab_size"]:
            expected = f"a token id below `vocab_size`, {config['vocab_size']}"
            raise unsupported(key, expected, value, _FILE)
        return value

    def id_table(key: str, name_of: Callable[[str], str]) -> dict[str, int]:
        table = generation[key] or {}
        return {name_of(name): token_id(key, i) for name, i in table.items()}

    def id_list(key: str) -> list[int]:
        ids = generation[key] or []
        if not (isinstance(ids, list) and all(map(checks.is_integer, ids))):
            raise unsupported(key, "a list of token ids", ids, _FILE)
        return ids

    def single_id(key: str) -> int:
        return token_id(
            key, stored[key] if stored.get(key) is not None else config[key]
        )

    for key in ("max_length", "max_new_tokens"):
        checks.optional_integer(key, generation[key], 1)
    key = "max_initial_timestamp_index"
    checks.optional_integer(key, generation[key], 0)
    tokenizer = checkpoint.tokenizer
    previous_text_id = tokenizer and tokenizer.token_to_id("<|startofprev|>")
    language = generation["language"]
    spec = {
        "start_token_id": single_id("decoder_start_token_id"),
        "end_token_id": single_id("eos_token_id"),
        "language_ids": id_table("lang_to_id", languages.code_of),
        "task_ids": id_table("task_to_id", str),
        "default_language": language and languages.code_of(str(language)),
        "previous_text_id": previous_text_id,
        "no_timestamps_id": generation["no_timestamps_token_id"],
        "max_initial_timestamp": generation["max_initial_timestamp_index"],
        "suppressed_ids": id_list("suppress_tokens"),
        "first_suppressed_ids": id_list("begin_suppress_tokens"),
        # Transformers does not count Whisper's prompt in `max_length`.
        "max_new_tokens": generation["max_new_tokens"]
        or generation["max_length"]
        or config["max_target_positions"],
    }
    no_timestamps_id = spec["no_timestamps_id"]
    ordered_ids = range(spec["end_token_id"] + 1, config["vocab_size"] - 1)
    if no_timestamps_id is not None and no_timestamps_id not in ordered_ids:
        expected = "above `eos_token_id`, and followed by the timestamps"
        raise unsupported("no_timestamps_token_id", expected, no_timestamps_id, _FILE)
    if generation["forced_decoder_ids"] is None:
        generation["forced_decoder_ids"] = config["forced_decoder_ids"]
    forced_ids = _forced_ids(generation, spec)
    return spec | {
        "forced_ids": [token_id("forced_decoder_ids", x) for x in forced_ids]
    }


def _forced_ids(generation: Config, spec: Config) -> list[int]:
    """What follows the start token in a call of Transformers' plain `generate`."""
    language = spec["default_language"]
    task = generation["task"]
    language_ids = spec["language_ids"]
    task_ids = spec["task_ids"]
    if language is not None and language not in language_ids:
        raise unsupported("language", "in `lang_to_id`", language, _FILE)
    require_one_of("task", [None, *task_ids.keys() & TASKS], task, _FILE)
    if language is None and task is None:
        pairs = generation["forced_decoder_ids"] or []
        if [position for position, _ in pairs] != list(range(1, len(pairs) + 1)):
            expected = "for the positions 1, 2 and so on"
            raise unsupported("forced_decoder_ids", expected, pairs, _FILE)
        token_ids = [token_id for _, token_id in pairs] or [None]
    else:
        token_ids = [language_ids.get(language), task_ids.get(task or "transcribe")]
    if token_ids[0] is None and language_ids:
        token_ids[0] = spec["end_token_id"]  # This asks for the language's detection.
    if token_ids[-1] == spec["no_timestamps_id"]:
        token_ids.pop()
    if not generation["return_timestamps"]:
        token_ids.append(spec["no_timestamps_id"])
    return [token_id for token_id in token_ids if token_id is not None]

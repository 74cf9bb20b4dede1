"""What a Hugging Face checkpoint says about its text, besides its weights."""

import dataclasses
import functools
import json
import weakref
from typing import Any, Self

from keras_samplers import _checkpoint_files, _checks
from keras_samplers.models.checkpoints import corrections
from keras_samplers.models.text.hugging_face import HuggingFaceTokenizer

_CONFIGS = ("config", "generation_config", "tokenizer_config", "special_tokens_map")
# Read from `config.json` where there is no `generation_config.json`, as of old.
_OLD_KEYS = (
    *("bad_words_ids", "begin_suppress_tokens", "diversity_penalty", "do_sample"),
    *("early_stopping", "encoder_no_repeat_ngram_size", "forced_bos_token_id"),
    *("forced_eos_token_id", "length_penalty", "max_length", "min_length"),
    *("no_repeat_ngram_size", "num_beam_groups", "num_beams", "num_return_sequences"),
    *("repetition_penalty", "suppress_tokens", "temperature", "top_k", "top_p"),
    *("eos_token_id", "typical_p"),
)
_OF_MODEL: weakref.WeakKeyDictionary[Any, "Checkpoint"] = weakref.WeakKeyDictionary()


def attach(model: Any, checkpoint: "Checkpoint") -> None:
    """For a model that was just loaded. Any `Generator` around it then uses it."""
    corrections.set_epsilons(model, checkpoint.config)
    _OF_MODEL[model] = checkpoint


def checkpoint_of(model: Any) -> "Checkpoint | None":
    return _OF_MODEL.get(model)


@dataclasses.dataclass(frozen=True, eq=False)
class Checkpoint:
    """A checkpoint's small files.

    Attributes:
        files: The text of each, by its name. This is what a `.keras` file stores.
    """

    files: dict[str, str]

    @classmethod
    def read(cls, source: str) -> Self | None:
        """`None` for anything else, such as a KerasHub preset."""
        path = _checkpoint_files.find(source, "config.json")
        config = {} if path is None else _checkpoint_files.read_object(path)
        if "model_type" not in config or "registered_name" in config:
            return None
        files = {}
        for name in (*_CONFIGS, "tokenizer"):
            if path := _checkpoint_files.find(source, f"{name}.json"):
                found = _checkpoint_files.read_object(path)
                files[path.name] = json.dumps(found, separators=(",", ":"))
        if path := _checkpoint_files.find(source, "chat_template.jinja"):
            files[path.name] = path.read_text("utf-8-sig")
        return cls(files)

    def _object(self, name: str) -> dict[str, Any]:
        return json.loads(self.files.get(f"{name}.json", "{}"))

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """With a multimodal model's `text_config` merged in."""
        config = self._object("config")
        return (config.get("text_config") or {}) | config

    @functools.cached_property
    def generation_config(self) -> dict[str, Any]:
        if "generation_config.json" in self.files:
            return self._object("generation_config")
        return {key: self.config[key] for key in _OLD_KEYS if key in self.config}

    @property
    def context(self) -> int | None:
        """T5 has none: its `n_positions` is only the length that it was trained on."""
        return self.config.get("max_position_embeddings")

    @functools.cached_property
    def chat_template(self) -> str | None:
        template = self.files.get("chat_template.jinja")
        template = template or self._object("tokenizer_config").get("chat_template")
        if isinstance(template, list):  # Several, by name.
            return {x["name"]: x["template"] for x in template}.get("default")
        return template

    def token_id(self, key: str) -> int | None:
        """Such as `bos_token_id`, from either config."""
        ids = (config.get(key) for config in (self.generation_config, self.config))
        return next((x for x in ids if _checks.is_integer(x)), None)

    @functools.cached_property
    def end_ids(self) -> list[int]:
        """Those of both configs."""
        found = (x.get("eos_token_id") for x in (self.generation_config, self.config))
        lists = (x if isinstance(x, list) else [x] for x in found if x is not None)
        return list(dict.fromkeys(token for ids in lists for token in ids))

    @functools.cached_property
    def tokenizer(self) -> HuggingFaceTokenizer | None:
        if "tokenizer.json" not in self.files:
            return None
        return HuggingFaceTokenizer(
            self.files["tokenizer.json"],
            self._object("special_tokens_map") | self._object("tokenizer_config"),
            self.end_ids,
            self.chat_template or "",
        )

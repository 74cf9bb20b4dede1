"""`Checkpoint`: the configs, chat template and tokenizer files of a checkpoint."""

import dataclasses
import functools
import json
from typing import Any, Self

from keras_samplers.arguments import checks
from keras_samplers.text.hugging_face import named_tokens, repository
from keras_samplers.text.hugging_face.fast_tokenizer import FastTokenizer

_JSON_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
)
# Older checkpoints have no `generation_config.json`, and keep these in `config.json`.
GENERATION_KEYS = (
    *("bad_words_ids", "begin_suppress_tokens", "diversity_penalty", "do_sample"),
    *("early_stopping", "encoder_no_repeat_ngram_size", "forced_bos_token_id"),
    *("forced_eos_token_id", "length_penalty", "max_length", "min_length"),
    *("no_repeat_ngram_size", "num_beam_groups", "num_beams", "num_return_sequences"),
    *("repetition_penalty", "suppress_tokens", "temperature", "top_k", "top_p"),
    *("eos_token_id", "typical_p", "epsilon_cutoff", "eta_cutoff"),
    *("encoder_repetition_penalty", "exponential_decay_length_penalty"),
)


@dataclasses.dataclass(frozen=True, eq=False)
class Checkpoint:
    """The text files of a Hugging Face checkpoint, which are parsed on first use.

    Attributes:
        files: The text of each file, by file name. A `.keras` file or an exported file
            stores this dict.
    """

    files: dict[str, str]

    @classmethod
    def read(cls, source: str, adapter: str | None = None) -> Self | None:
        """Reads the files of a folder or of `hf://owner/model`.

        Args:
            source: Where the model is.
            adapter: Where an adapter for it is. Its tokenizer, chat template and
                generation config take the place of the model's.

        Returns:
            `None` if `source` is not a Hugging Face checkpoint. It may be a KerasHub
            preset, for example.
        """
        path = repository.find(source, "config.json")
        config = {} if path is None else repository.read_object(path)
        if "model_type" not in config or "registered_name" in config:
            return None
        files = _read_files(source)
        adapter_files = {} if adapter is None else _read_files(adapter)
        adapter_files.pop("config.json", None)
        if "tokenizer_config.json" in adapter_files:  # It may stand for these two.
            files.pop("chat_template.jinja", None)
            files.pop("special_tokens_map.json", None)
        return cls(files | adapter_files)

    def without(self, name: str) -> Self:
        """A copy that lacks the file `name`."""
        return type(self)({key: x for key, x in self.files.items() if key != name})

    def with_config(self, changes: dict[str, Any]) -> Self:
        """A copy with these keys set in `config.json`."""
        config = _compact_json(self.stored_config | changes)
        return type(self)(self.files | {"config.json": config})

    def _parse(self, name: str) -> dict[str, Any]:
        """The content of a JSON file. It is empty if the checkpoint lacks the file."""
        return json.loads(self.files.get(name, "{}"))

    @property
    def stored_config(self) -> dict[str, Any]:
        """`config.json`, as it is."""
        return self._parse("config.json")

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """`config.json`, with a multimodal model's `text_config` merged in."""
        config = self.stored_config
        return (config.get("text_config") or {}) | config

    @functools.cached_property
    def generation_config(self) -> dict[str, Any]:
        """`generation_config.json`, or else the same settings from `config.json`."""
        if "generation_config.json" in self.files:
            return self._parse("generation_config.json")
        return {key: self.config[key] for key in GENERATION_KEYS if key in self.config}

    @property
    def context(self) -> int | None:
        """The longest sequence that the model can take, if the config gives one.

        T5 has no such limit: its `n_positions` is only the length it was trained on.
        """
        return self.config.get("max_position_embeddings")

    @functools.cached_property
    def chat_template(self) -> str | None:
        """The Jinja source of the chat template, if there is one."""
        template = self.files.get("chat_template.jinja")
        template = template or self._parse("tokenizer_config.json").get("chat_template")
        if isinstance(template, list):  # Several templates, each with a name.
            by_name = {entry["name"]: entry["template"] for entry in template}
            return by_name.get("default")
        return template

    def token_id(self, key: str) -> int | None:
        """An id such as `bos_token_id`, from the generation config or the model's."""
        for config in (self.generation_config, self.config):
            if checks.is_integer(config.get(key)):
                return config[key]
        return None

    @functools.cached_property
    def eos_token_ids(self) -> list[int]:
        """The end tokens of the generation config and the model's, without repeats."""
        ids = []
        for config in (self.generation_config, self.config):
            value = config.get("eos_token_id")
            if isinstance(value, list):
                ids += value
            elif value is not None:
                ids.append(value)
        return list(dict.fromkeys(ids))

    @functools.cached_property
    def tokenizer(self) -> FastTokenizer | None:
        """The checkpoint's tokenizer, or `None` if it has no `tokenizer.json`."""
        if "tokenizer.json" not in self.files:
            return None
        definition = self.files["tokenizer.json"]
        config = named_tokens.complete_config(
            self._parse("tokenizer_config.json"),
            self._parse("special_tokens_map.json"),
            self.config,
            definition,
        )
        return FastTokenizer(
            definition,
            config,
            self.eos_token_ids,
            self.chat_template or "",
        )


def _read_files(source: str) -> dict[str, str]:
    files = {}
    for name in _JSON_FILES:
        if path := repository.find(source, name):
            files[name] = _compact_json(repository.read_object(path))
    if path := repository.find(source, "chat_template.jinja"):
        files[path.name] = path.read_text("utf-8-sig")
    return files


def _compact_json(content: dict[str, Any]) -> str:
    return json.dumps(content, separators=(",", ":"))

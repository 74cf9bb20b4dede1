"""What the exporter and the runtime agree on: a file's names, and its manifest.

The manifest is JSON in the file's metadata. All of this is a stored format, which files
of earlier releases must still fit.
"""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_samplers.datatypes.aliases import Tensor

METADATA_NAME = "keras_samplers"  # Of the entry that holds the manifest.
FORMAT_VERSION = 1
SIGNATURES = ("generate", "prefill", "step")  # Those that every file has.
SOURCE_LENGTHS = "encoder_lengths"  # An input of a seq2seq model's file.
STATE_PREFIX = "state_"  # Of the outputs that the next call of `step` takes.


def stage_length(index: int | Tensor) -> int | Tensor:
    """The length to which a KV cache grows, when decoding has reached position `index`.

    It is a multiple of 16, with room for at least `16 + index // 8` more positions.
    """
    return (index + index // 8 + 31) // 16 * 16


class StateLayout(NamedTuple):
    """Names the few `state_*` tensors that `load_litert` changes between steps.

    Attributes:
        max_new_tokens: The name of the rows' limits, int32 `[B]`.
        seeds: The name of the rows' seeds, int32 `[B, 3]`.
        time_axes: By the name of each tensor of the KV cache, its axis of positions.
            `step` also takes these tensors cut short along that axis. Empty if it
            takes only a cache of the full length.
        unchanged: The names of the encoder's keys and values. `step` does not copy one
            whose output has the buffer of its input. Only the JSON of an
            `EncoderDecoder`'s file has this key.
    """

    max_new_tokens: str
    seeds: str
    time_axes: dict[str, int]
    unchanged: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Manifest:
    """Everything about a file that its signatures do not tell.

    Attributes:
        max_length: The length of the file's buffers, prompt included.
        batch_size: The number of rows that the file takes, or `None` for any.
        num_return_sequences: How many sequences it gives for each prompt.
        seq2seq: Whether the model has an encoder.
        vocab_size: The number of tokens that the model knows.
        stop_token_ids: The stop ids that are built in.
        sampler: The built-in sampler's `class_name`, and its settings that differ from
            the defaults.
        revises: Whether a later step may change earlier tokens, as beam search does.
        rows_per_prompt: How many rows the model runs for each prompt, such as beams.
        settings: The default of each runtime setting. Empty if the file takes none.
        call_defaults: The checkpoint's defaults for the arguments of a call, such as
            `max_new_tokens`.
        constraints: The config of each constraint in the file.
        chooses_constraint: Whether the input `constraint` chooses among them.
        chat_template: Jinja's source, if there is a template.
        tokenizer: The tokenizer, in one of the forms of `runtime/tokenizer.py`.
        state: `None` only for a file of the first release, which holds no manifest.
        encoder_decoder: The sources that the file takes, as in `stored_spec.py`. Only
            the JSON of an `EncoderDecoder`'s file has this key.
        constraint_special_ids: The special tokens that each constraint spells. The JSON
            has this key only if there are any.
        tools: The `name`, `definition` and `schema` of each tool whose calls the file
            can check. The JSON has this key only if there are any.
        prompt_cache: Only in a file that has `extend`: the `file_id` that marks its
            state, and under `reused` the name of the state tensor that says how many
            tokens were not read again.
        min_litert_version: The oldest LiteRT that runs the file correctly. Files of the
            first two releases do not say.
        self_test: The `inputs` of one call of `generate`, and the `outputs` that it
            must give. Those files have none.
    """

    max_length: int
    batch_size: int | None
    num_return_sequences: int
    seq2seq: bool
    vocab_size: int
    stop_token_ids: list[int] = dataclasses.field(default_factory=list)
    sampler: dict[str, Any] = dataclasses.field(default_factory=dict)
    revises: bool = False
    rows_per_prompt: int = 1
    settings: dict[str, int | float] = dataclasses.field(default_factory=dict)
    call_defaults: dict[str, Any] = dataclasses.field(default_factory=dict)
    constraints: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    chooses_constraint: bool = False
    chat_template: str | None = None
    tokenizer: dict[str, Any] | None = None
    state: StateLayout | None = None
    encoder_decoder: dict[str, Any] | None = None
    constraint_special_ids: list[list[int]] = dataclasses.field(default_factory=list)
    tools: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    prompt_cache: dict[str, Any] | None = None
    min_litert_version: str | None = None
    self_test: dict[str, Any] | None = None

    def encode(self) -> bytes:
        """The manifest as JSON in UTF-8, with the version of the format."""
        fields: dict[str, Any] = {"format": FORMAT_VERSION} | vars(self)
        if self.state is not None:
            state = self.state._asdict()
            if self.encoder_decoder is None:
                del state["unchanged"]
            fields["state"] = state
        for name in ("encoder_decoder", "prompt_cache"):
            if fields[name] is None:
                del fields[name]
        for name in ("constraint_special_ids", "tools"):
            if not any(fields[name]):
                del fields[name]
        return json.dumps(fields, ensure_ascii=False).encode()

    @classmethod
    def decode(cls, content: bytes) -> "Manifest":
        """Reads what `encode` wrote. A newer format raises `NotImplementedError`."""
        fields = json.loads(content)
        version = fields.pop("format")
        if version != FORMAT_VERSION:
            raise NotImplementedError(f"its format, {version}, needs a newer release")
        if unknown := fields.keys() - {field.name for field in dataclasses.fields(cls)}:
            raise NotImplementedError(f"its `{min(unknown)}` needs a newer release")
        fields["state"] = StateLayout(**fields["state"])
        return cls(**fields)

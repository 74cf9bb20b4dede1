"""What a file says of itself, as JSON in its metadata. This is a stored format."""

import dataclasses
import json
from typing import Any, NamedTuple

NAME, FORMAT = "keras_samplers", 1
SIGNATURES = ("generate", "prefill", "step")
SOURCE_LENGTHS = "encoder_lengths"


def stage_length(index: Any) -> Any:
    """The length of a KV cache that is to serve from position `index` on."""
    return (index + index // 8 + 31) // 16 * 16


class StateLayout(NamedTuple):
    """The names of the few parts of a file's state that are not opaque."""

    max_new_tokens: str  # int32 [B]
    seeds: str  # int32 [B, 3]
    time_axes: dict[str, int]  # `step` takes these shorter, too.


@dataclasses.dataclass(frozen=True)
class Manifest:
    """`docs/export.md` describes the fields."""

    max_length: int
    batch_size: int | None
    num_return_sequences: int
    seq2seq: bool
    vocab_size: int
    stop_token_ids: list[int] = dataclasses.field(default_factory=list)
    sampler: dict[str, Any] = dataclasses.field(default_factory=dict)
    revises: bool = False
    rows_per_prompt: int = 1
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    call_defaults: dict[str, Any] = dataclasses.field(default_factory=dict)
    constraints: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    chooses_constraint: bool = False
    chat_template: str | None = None
    tokenizer: dict[str, Any] | None = None
    state: StateLayout | None = None

    def encode(self) -> bytes:
        fields = vars(self) | {"state": self.state and self.state._asdict()}
        return json.dumps({"format": FORMAT} | fields, ensure_ascii=False).encode()

    @classmethod
    def decode(cls, content: bytes) -> "Manifest":
        fields = json.loads(content)
        if (format := fields.pop("format")) != FORMAT:
            raise NotImplementedError(f"its format, {format}, needs a newer release")
        return cls(**fields | {"state": StateLayout(**fields["state"])})

"""The tokens that mark a text's structure, and are no part of it."""

import re
from collections.abc import Callable, Iterable

_ENDS_OF_TURN = (
    *("<end_of_turn>", "<turn|>"),  # Gemma
    "<|im_end|>",  # Qwen, SmolLM
    *("<|eot_id|>", "<|eom_id|>"),  # Llama 3
    "<|end|>",  # Phi-3
    *("<|return|>", "<|call|>"),  # GPT-OSS
)
STARTS_OF_TURN = (
    *("<start_of_turn>", "<|turn>", "<|im_start|>"),
    *("<|start_header_id|>", "<|end_header_id|>"),
    *("<|system|>", "<|user|>", "<|assistant|>"),
)


def is_byte(spelling: str | None) -> bool:
    """Byte-fallback tokens are decoded a run at a time, so the next may change them."""
    return bool(re.fullmatch("<0x[0-9A-F]{2}>", spelling or ""))


def ends_of_turn(token_to_id: Callable[[str], int | None]) -> list[str]:
    """Those that a vocabulary has."""
    found = [token for token in _ENDS_OF_TURN if token_to_id(token) is not None]
    # In GPT-OSS this one ends the reasoning, which the answer follows.
    return [x for x in found if x != "<|end|>" or "<|return|>" not in found]


def pattern(spellings: Iterable[str]) -> re.Pattern[str]:
    """Matches any of them, the longest first, as group 1."""
    ordered = sorted(filter(None, spellings), key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, ordered)) or '(?!)'})")

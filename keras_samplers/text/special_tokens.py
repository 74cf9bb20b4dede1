"""Recognises special tokens, which mark a text's structure and are not part of it."""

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


def ends_of_turn(token_to_id: Callable[[str], int | None]) -> list[str]:
    """The tokens of a vocabulary that are known to end a turn of a conversation."""
    tokens = [token for token in _ENDS_OF_TURN if token_to_id(token) is not None]
    # In GPT-OSS, `<|end|>` only ends the reasoning, and the answer follows it.
    if "<|return|>" in tokens and "<|end|>" in tokens:
        tokens.remove("<|end|>")
    return tokens


def pattern(token_texts: Iterable[str]) -> re.Pattern[str]:
    """A regex that matches any of the tokens as its group 1, the longest first."""
    longest_first = sorted(filter(None, token_texts), key=len, reverse=True)
    alternatives = "|".join(map(re.escape, longest_first))
    never_matches = "(?!)"
    return re.compile(f"({alternatives or never_matches})")

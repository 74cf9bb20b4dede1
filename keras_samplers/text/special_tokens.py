"""Recognises special tokens, which mark a text's structure and are not part of it."""

from collections.abc import Callable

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

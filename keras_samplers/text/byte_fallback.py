"""Tokens such as `<0xE2>`, which spell in UTF-8 the characters a vocabulary lacks."""

import itertools
import re
from collections.abc import Callable

REPLACEMENT = "\ufffd"  # What a text shows for bytes that are no character.


def byte_of(token_text: str | None) -> int | None:
    """The byte that a byte-fallback token stands for, or `None` for any other token."""
    match = re.fullmatch("<0x([0-9A-F]{2})>", token_text or "")
    return int(match[1], 16) if match else None


def find_ids(token_to_id: Callable[[str], int | None]) -> dict[int, int]:
    """The id of each byte's token, by byte. Empty if there is no byte fallback."""

    def id_of(byte: int) -> int | None:
        return token_to_id(f"<0x{byte:02X}>")

    if any(id_of(byte) is None for byte in REPLACEMENT.encode()):
        return {}
    return {byte: token for byte in range(256) if (token := id_of(byte)) is not None}


def with_valid_utf8(ids: list[int], id_by_byte: dict[int, int]) -> list[int]:
    """`ids`, with each broken character's tokens replaced by those of U+FFFD.

    The library `tokenizers` decodes adjacent byte tokens together, and if one of them
    is out of place, it gives U+FFFD for all. That would lose whole characters.
    """
    byte_by_id = {token: byte for byte, token in id_by_byte.items()}
    valid_ids: list[int] = []
    for are_bytes, run in itertools.groupby(ids, lambda token: token in byte_by_id):
        if are_bytes:
            text = bytes(byte_by_id[token] for token in run).decode(errors="replace")
            valid_ids += [id_by_byte[byte] for byte in text.encode()]
        else:
            valid_ids += run
    return valid_ids

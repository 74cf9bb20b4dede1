"""The longest prefix that texts, or lists of token ids, have in common."""

import os
from collections.abc import Sequence


def common_prefix_length(*sequences: str | Sequence[int]) -> int:
    """How many leading items all of `sequences` share."""
    return len(os.path.commonprefix(sequences))  # type: ignore[arg-type]  # noqa: RUF071

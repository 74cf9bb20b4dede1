"""Which versions of LiteRT run a file correctly."""

import re

Version = tuple[int, int]

OLDEST = (1, 2)  # The oldest that has been compared with a live model.
INT4 = (2, 1)  # Earlier ones load block-wise weights, and compute wrong numbers.
COMPILED_MODEL = (2, 3)  # Before this, that API is missing, fails or floods the log.


def installed() -> Version:
    """The major and the minor version of `ai_edge_litert`."""
    import ai_edge_litert

    major, minor, *_ = re.findall(r"\d+", ai_edge_litert.__version__)
    return int(major), int(minor)


def require(needed: Version, subject: str) -> None:
    """Raises `ValueError` if LiteRT is older than `needed`, which `subject` needs."""
    import ai_edge_litert

    if installed() < needed:
        raise ValueError(
            f"{subject} needs LiteRT {needed[0]}.{needed[1]} or later. Run "
            "`pip install --upgrade ai-edge-litert`. "
            f"Received: ai-edge-litert {ai_edge_litert.__version__}"
        )

"""Which versions of LiteRT run a file correctly, as `benchmarks.runtimes` finds."""

import re

Version = tuple[int, ...]

OLDEST = (1, 2, 0)  # 1.0 crashes, and 1.1.0 fails on `num_threads`.
INT4 = (2, 1, 0)  # Some earlier ones compute wrong numbers for block-wise weights.
COMPILED_MODEL = (2, 3, 0)  # Before this, that API is missing, fails or floods the log.
# For the first two, the first TensorFlow Lite that is known to be as new.
TENSORFLOW_LITE = {OLDEST: (2, 20, 0), INT4: (2, 21, 0)}


def parse(text: str) -> Version:
    """The first three numbers of a version. Those that it lacks are 0."""
    return (*map(int, re.findall(r"\d+", text)), 0, 0)[:3]


def spell(version: Version) -> str:
    return ".".join(map(str, version))


def installed() -> Version:
    """The version of `ai_edge_litert`."""
    import ai_edge_litert

    return parse(ai_edge_litert.__version__)


def require(needed: Version, subject: str) -> None:
    """Raises `ValueError` if LiteRT is older than `needed`, which `subject` needs."""
    import ai_edge_litert

    if installed() < needed:
        raise ValueError(
            f"{subject} needs LiteRT {spell(needed).removesuffix('.0')} or later. Run "
            "`pip install --upgrade ai-edge-litert`. "
            f"Received: ai-edge-litert {ai_edge_litert.__version__}"
        )

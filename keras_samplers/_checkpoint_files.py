"""Finds the files of a Hugging Face checkpoint, on the hub or in a folder."""

import json
import os
from pathlib import Path
from typing import Any

HUB = "hf://"


def find(source: str | os.PathLike[str], name: str) -> Path | None:
    """The file `name` of `hf://owner/model` or of a folder; `None` if it has none."""
    if not (source := os.fspath(source)).startswith(HUB):
        path = Path(source, name).expanduser()
        return path if path.is_file() else None
    from huggingface_hub import errors, hf_hub_download

    repository, _, commit = source.removeprefix(HUB).partition("@")
    try:
        return Path(hf_hub_download(repository, name, revision=commit or None))
    except errors.EntryNotFoundError:
        return None


def pinned(source: str) -> str:
    """`source` at its present commit, whose cached files need no further request."""
    if source.startswith(HUB) and (config := find(source, "config.json")):
        return f"{source}@{config.parent.name}"
    return source


def read_object(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"Not valid JSON: {error}. Received: path='{path}'") from None
    if not isinstance(found, dict):
        raise ValueError(f"The file must hold a JSON object. Received: path='{path}'")
    return found

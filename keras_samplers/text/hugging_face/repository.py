"""Finds a checkpoint's files in a local folder, or downloads them from the hub."""

import json
import os
import re
from pathlib import Path
from typing import Any

HUB = "hf://"


def find(source: str | os.PathLike[str], name: str) -> Path | None:
    """The local path of a checkpoint's file, or `None` if it has no such file.

    Args:
        source: A folder, `hf://owner/model` or `hf://owner/model@commit`.
        name: The name of the file.
    """
    source = os.fspath(source)
    if not source.startswith(HUB):
        path = Path(source, name).expanduser()
        return path if path.is_file() else None
    from huggingface_hub import errors, hf_hub_download

    repo_id, _, commit = source.removeprefix(HUB).partition("@")
    try:
        return Path(hf_hub_download(repo_id, name, revision=commit or None))
    except errors.EntryNotFoundError:
        return None


def pinned(source: str) -> str:
    """Appends `@commit` to a source on the hub, and leaves a folder as it is.

    The cached files of a pinned source are found without another request to the hub.
    """
    if source.startswith(HUB) and (config_path := find(source, "config.json")):
        return f"{source.partition('@')[0]}@{config_path.parent.name}"
    return source


def is_repository_name(name: str) -> bool:
    """Whether `name` has the form `owner/model`."""
    return re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) is not None


def has_model(source: str) -> bool:
    """Whether `source` has a model's config and weights, and not just an adapter."""
    weights = ("model.safetensors.index.json", "model.safetensors")
    return bool(find(source, "config.json")) and any(find(source, x) for x in weights)


def read_object(path: Path) -> dict[str, Any]:
    """Parses a file that must hold a JSON object."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"Not valid JSON: {error}. Received: path='{path}'") from None
    if not isinstance(content, dict):
        raise ValueError(f"The file must hold a JSON object. Received: path='{path}'")
    return content

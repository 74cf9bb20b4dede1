import shutil
import subprocess

import pytest

from tests import ROOT


@pytest.fixture
def source(tmp_path):
    """A git repository of its own, with what a build needs."""
    folder = tmp_path / "source"
    shutil.copytree(
        ROOT / "keras_samplers",
        folder / "keras_samplers",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for name in ("pyproject.toml", "setup.cfg", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in ("init -q", "add .", "commit -q --no-gpg-sign -m copy"):
        subprocess.run([*git, *command.split()], cwd=folder, check=True)
    return folder

"""Compiled programs stay on disk from one process to the next."""

import os
import subprocess
import sys

import keras
import pytest

import keras_samplers as ks
from keras_samplers import _compilation_cache

SCRIPT = """
import sys, keras_samplers as ks
ks.enable_compilation_cache(sys.argv[1])
assert "keras" not in sys.modules
from tests.support.models import alphabet, generator
assert generator(alphabet(), jit_compile=True).generate([2], 4) == [2, 3, 4, 5]
"""


@pytest.fixture
def enable(monkeypatch):
    """As in a new process, and without a trace in this one."""
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(_compilation_cache, "_tensorflow_has_started", lambda: False)
    monkeypatch.setitem(sys.modules, "jax", None)
    return ks.enable_compilation_cache


@pytest.mark.slow
@pytest.mark.skipif(keras.config.backend() == "torch", reason="It compiles no loop.")
def test_a_later_process_finds_the_programs_of_the_first(tmp_path):
    folder, found = tmp_path / 'a "cache" folder', []
    for _ in range(2):
        subprocess.run([sys.executable, "-c", SCRIPT, folder], check=True)
        found.append({x: x.stat().st_mtime_ns for x in folder.glob("*/*")})
    assert found[0]
    assert found[0] == found[1]


def test_the_oldest_programs_go_and_other_files_stay(enable, tmp_path):
    old = tmp_path / "compiled-0123456789ab"
    old.mkdir()
    paths = [tmp_path / "notes.txt", old / "first", old / "second", old / "third"]
    for time, path in enumerate(paths):
        path.write_bytes(bytes(100))
        os.utime(path, (time, time))
    assert enable(tmp_path, max_bytes=250) == tmp_path
    assert [path.exists() for path in paths] == [True, False, True, True]


def test_other_flags_are_kept_and_ours_is_given_once(enable, tmp_path):
    os.environ["TF_XLA_FLAGS"] = "--tf_xla_auto_jit=0"
    for _ in range(2):
        enable(tmp_path)
    first, ours = os.environ["TF_XLA_FLAGS"].split(" ", 1)
    assert first == "--tf_xla_auto_jit=0"
    assert ours.count(str(tmp_path)) == 1


def test_a_file_in_the_folders_place_is_an_error(enable, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError):
        enable(tmp_path / "file")
    assert str(tmp_path) not in os.environ.get("TF_XLA_FLAGS", "")


@pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="Never too late.")
def test_too_late_is_an_error(tmp_path):
    keras.ops.ones(1)
    with pytest.raises(RuntimeError, match="before TensorFlow's first op"):
        ks.enable_compilation_cache(tmp_path)

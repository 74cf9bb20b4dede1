"""Compiled programs stay on disk from one process to the next."""

import os
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import keras
import pytest

import keras_samplers as ks
from keras_samplers.process import cache_integrity, compilation_cache

SCRIPT = """
import sys, keras_samplers as ks
ks.enable_compilation_cache(sys.argv[1])
assert "keras" not in sys.modules
from tests.support.models import alphabet, generator
assert generator(alphabet(), jit_compile=True).generate([2], 4) == [2, 3, 4, 5]
"""


@pytest.fixture
def enable(monkeypatch):
    """`enable_compilation_cache` as in a new process. It leaves this one unchanged."""
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(compilation_cache, "_tensorflow_has_started", lambda: False)
    monkeypatch.setitem(sys.modules, "jax", None)
    return ks.enable_compilation_cache


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


CUTS = {
    "empty": lambda content: b"",
    "half": lambda content: content[: len(content) // 2],
    "last byte": lambda content: content[:-1],
    "last field": lambda content: content[:8],
    "zeros": lambda content: bytes(len(content)),
    "text": lambda content: b"Not a program.",
}
DAMAGES = CUTS | {"one bit": flip_a_bit}
# A file in the format of each backend. TensorFlow's has three protobuf fields.
PROGRAMS = {
    "program.pb": b"\x0a\x02ab\x12\x02cd\x1a\x40" + bytes(range(64)),
    "jit_run-0-cache": zlib.compress(bytes(range(64))),
}


@pytest.mark.slow
@pytest.mark.turns(4)
@pytest.mark.skipif(keras.config.backend() == "torch", reason="It compiles no loop.")
def test_later_processes_mend_and_reuse_the_programs_of_the_first(tmp_path):
    folder = tmp_path / 'a "cache" folder'
    command = [sys.executable, "-W", "error:Error reading", "-c", SCRIPT, folder]

    def run():
        subprocess.run(command, check=True)
        return {path: path.stat().st_mtime_ns for path in folder.glob("*/*")}

    largest = max(run(), key=lambda path: path.stat().st_size)
    damaged = flip_a_bit(largest.read_bytes())
    largest.write_bytes(damaged)
    mended = run()
    assert largest.read_bytes() != damaged
    assert run() == mended


def write_programs(folder):
    for name, content in PROGRAMS.items():
        (folder / name).write_bytes(content)


def programs_in(folder):
    return {name for name in PROGRAMS if (folder / name).exists()}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("damage", DAMAGES)
def test_only_a_damaged_program_is_deleted(enable, tmp_path, name, damage):
    (subfolder,) = enable(tmp_path).iterdir()
    write_programs(subfolder)
    enable(tmp_path)
    assert programs_in(subfolder) == PROGRAMS.keys()
    path = subfolder / name
    written_at = path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == written_at:  # The file system's clock is coarse.
        path.write_bytes(DAMAGES[damage](PROGRAMS[name]))
    enable(tmp_path)
    assert programs_in(subfolder) == PROGRAMS.keys() - {name}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("cut", CUTS)
def test_a_killed_process_leaves_only_its_whole_programs(tmp_path, name, cut):
    write_programs(tmp_path)
    (tmp_path / name).write_bytes(CUTS[cut](PROGRAMS[name]))
    cache_integrity.mend(tmp_path)
    assert programs_in(tmp_path) == PROGRAMS.keys() - {name}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_index_vouches_for_nothing(tmp_path, damage):
    write_programs(tmp_path)
    cache_integrity.mend(tmp_path)
    (index,) = tmp_path.glob("checksums*")
    index.write_bytes(DAMAGES[damage](index.read_bytes()))
    cache_integrity.mend(tmp_path)
    assert not programs_in(tmp_path)
    write_programs(tmp_path)
    cache_integrity.mend(tmp_path)
    assert programs_in(tmp_path) == PROGRAMS.keys()


def test_a_program_that_two_processes_have_stored_is_kept(tmp_path):
    write_programs(tmp_path)
    cache_integrity.mend(tmp_path, after_compiling=True)
    (tmp_path / "second.tmp").write_bytes(flip_a_bit(PROGRAMS["program.pb"]))
    (tmp_path / "second.tmp").replace(tmp_path / "program.pb")
    cache_integrity.mend(tmp_path, after_compiling=True)
    cache_integrity.mend(tmp_path)
    assert programs_in(tmp_path) == PROGRAMS.keys()


def test_menders_disturb_neither_each_other_nor_a_writer(tmp_path):
    write_programs(tmp_path)
    (tmp_path / "other.pb-12-34.tmp").touch()
    for number in range(50):
        (tmp_path / f"{number}.pb").touch()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(cache_integrity.mend, [tmp_path] * 16))
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {*PROGRAMS, "other.pb-12-34.tmp", "checksums.json.z"}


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

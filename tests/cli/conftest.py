import functools

import pytest

from keras_samplers import cli
from keras_samplers.cli import model_files
from keras_samplers.cli.files import prompt_file
from tests.cli import Outcome

_open_model = model_files.open_model


@pytest.fixture
def main(capsys):
    """Runs the command line in this process, and returns its `Outcome`."""

    def run(*argv):
        status = cli.main([str(argument) for argument in argv])
        return Outcome(status, *capsys.readouterr())

    return run


@functools.cache
def _open_once(path):
    generator = _open_model(path)
    return generator, generator.sampler


@pytest.fixture
def models_stay_open(monkeypatch):
    """Opens each model once, so that commands share its compiled programs.

    It is for files that never change, and that were saved in the default mode.
    """

    def open_model(path):
        generator, saved_sampler = _open_once(path)
        generator.compile(sampler=saved_sampler)  # Undoes an earlier command's flags.
        return generator

    monkeypatch.setattr(model_files, "open_model", open_model)


@pytest.fixture
def read(tmp_path):
    """Writes a file of prompts, and returns the fields of each as they are read."""

    def read(name, content, format=None, key=None):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [prompt.fields for prompt in prompt_file.read(str(path), format, key)]

    return read

import pytest

from keras_samplers.cli.files import prompt_file


@pytest.fixture
def read(tmp_path):
    def read(name, content, format=None, key=None):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [x.fields for x in prompt_file.read(str(path), format, key)]

    return read

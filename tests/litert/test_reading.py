"""`load_litert` on files without a manifest: old, damaged and foreign ones."""

import pytest
import tensorflow as tf

import keras_samplers as ks
from tests import ROOT
from tests.support import litert

FIRST_RELEASE = ROOT / "tests/release/stored/1/generator.tflite"


def test_a_file_of_the_first_release_takes_ids():
    loaded = ks.load_litert(FIRST_RELEASE)
    sequences = loaded.generate([[3], [7]], max_new_tokens=[5, 2])
    assert sequences == [[3, 4, 5, 6], [7, 8, 9]]
    with pytest.raises(TypeError, match="has no tokenizer"):
        loaded.generate("a")


def test_an_old_litert_runs_a_file_without_int4_or_refuses_it(monkeypatch):
    path = ROOT / "tests/release/stored/2/chat.tflite"
    call = {"inputs": [[5, 9], [3]], "max_new_tokens": 4, "seed": 1}
    expected = ks.load_litert(path).generate(**call)
    monkeypatch.setattr("ai_edge_litert.__version__", "1.2.0")
    monkeypatch.delattr("ai_edge_litert.compiled_model.CpuOptions")
    assert ks.load_litert(path).generate(**call) == expected
    monkeypatch.setattr("ai_edge_litert.__version__", "1.1.2")
    with pytest.raises(ValueError, match=r"^.*needs LiteRT 1\.2 .*1\.1\.2$"):
        ks.load_litert(path)


def foreign_file(folder):
    saved = litert.save(lambda x: x + 1, [tf.TensorSpec([1], "int32")], folder)
    return tf.lite.TFLiteConverter.from_saved_model(saved, ["serve"]).convert()


@pytest.mark.parametrize(
    ("make_content", "cause"),
    [
        (lambda _: b"", "not a LiteRT file"),
        (lambda _: b"<html>Not found</html>", "not a LiteRT file"),
        (lambda _: FIRST_RELEASE.read_bytes()[:200], "cut short"),
        (lambda _: FIRST_RELEASE.read_bytes()[:-20], "cut short|damaged"),
        (foreign_file, "did not export"),
    ],
)
def test_a_file_that_is_not_ours_gets_one_line(make_content, cause, tmp_path):
    (tmp_path / "a.tflite").write_bytes(make_content(tmp_path / "saved"))
    with pytest.raises(ValueError, match=f"^[^\n]*({cause})[^\n]*a.tflite'$"):
        ks.load_litert(tmp_path / "a.tflite")

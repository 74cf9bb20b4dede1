"""How a file stores its weights: quantized, each once, and beyond 2 GB."""

import keras
import numpy as np
import pytest
import scipy.special
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import keras_samplers as ks
from keras_samplers.arguments import size_limits
from keras_samplers.litert.export.quantize import quantize_matrix
from tests.support import array
from tests.support.exports import assert_same, export, inputs_for
from tests.support.models import generator, shared_generator, text_gpt2

hub = pytest.mark.hub
slow = pytest.mark.slow
turns = pytest.mark.turns


@pytest.mark.parametrize(("bits", "relative_error"), [(8, 0.008), (4, 0.1)])
def test_rounding_is_as_fine_as_its_bits_allow(bits, relative_error):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(1100, 64)) * rng.uniform(0.01, 9, (1100, 1))
    matrix = matrix.astype("float32")
    matrix[3] = 0
    values, scales = quantize_matrix(matrix, bits)
    if bits == 4:
        nibbles = np.stack([values % 16, values // 16], -1).reshape(matrix.shape)
        values = (nibbles.astype(int) + 8) % 16 - 8
        scales = scales.repeat(32, axis=1)
    restored = values * scales.astype("float32").reshape(1100, -1)
    assert np.linalg.norm(restored - matrix) < relative_error * np.linalg.norm(matrix)
    assert not restored[3].any()


@hub
@slow
@turns(2)
def test_int8_stores_a_tied_embedding_once_and_survives_outliers(tmp_path):
    from keras_hub import models

    backbone = models.GPT2Backbone(30000, 1, 2, 128, 64, max_sequence_length=16)
    embedding = backbone.token_embedding.embeddings
    rng = np.random.default_rng(0)
    weights = rng.normal(size=embedding.shape) * rng.uniform(0.01, 0.2, (30000, 1))
    # As in GPT-2, one channel is huge, and has the same weight for every token.
    is_outlier = np.arange(128) == 5
    weights[:, is_outlier] = 0.01
    embedding.assign(weights)
    backbone.layer_norm.set_weights([1 + 15 * is_outlier, 300 * is_outlier])
    live = generator(models.GPT2CausalLM(backbone), run_eagerly=True)

    file = export(live, tmp_path, quantize="int8")
    assert file.path.stat().st_size < 1.5 * 30000 * 128
    prompts = [[5, 9, 14], [7, 12, 3, 10, 11]]
    outputs = file.interpreter["generate"](**inputs_for(prompts, 12, [0, 0]))
    expected = array(live.decode(prompts, 12).token_log_probs)
    np.testing.assert_allclose(outputs["token_log_probs"], expected, atol=0.15)


def three_matrices(embedding, middle, head):
    """The model is off the fast path, so it looks up ids of the shape `[B, T]`."""
    model = keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            keras.layers.Embedding(*embedding.shape),
            keras.layers.Dense(len(middle), "relu", use_bias=False),
            keras.layers.Dense(len(head), use_bias=False),
        ]
    )
    model.set_weights([embedding, middle.T, head.T])
    return generator(model)


@slow
@turns(2)
def test_calibrated_int4_is_nearer_to_float32_than_plain_rounding(tmp_path):
    rng = np.random.default_rng(0)
    # As in real models, the inputs depend on each other, and a few are large.
    embedding = rng.normal(size=(200, 8)) @ rng.normal(size=(8, 128))
    embedding[:, ::16] *= 8
    middle = rng.normal(size=(96, 128)) / 80
    head = rng.normal(size=(200, 96)) / 4
    live = three_matrices(embedding, middle, head)
    exact = scipy.special.log_softmax(np.maximum(embedding @ middle.T, 0) @ head.T, -1)

    def mean_error(**options):
        file = export(live, tmp_path, max_length=2, quantize="int4", **options)
        inputs = inputs_for(np.arange(200)[:, None], 2, [0] * 200)
        outputs = file.interpreter["generate"](**inputs)
        expected = exact[range(200), outputs["token_ids"][:, 0, 1]]
        return np.abs(outputs["scores"][:, 0] - expected).mean()

    assert mean_error() < mean_error(calibration=False) / 3


@slow
def test_int4_is_exact_on_weights_that_it_can_hold(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    middle = rng.integers(-8, 8, (512, 2048)) / 256
    middle[:, ::32] = -8 / 256  # So that each block's scale is 1 / 256.
    # These are exact at 8 bits, and would not be at 4.
    embedding, head = (rng.integers(-127, 128, (40, n)) / 128 for n in (2048, 512))
    embedding[:, 0] = head[:, 0] = 127 / 128
    live = three_matrices(embedding, middle, head)

    file = export(live, tmp_path, max_length=3, quantize="int4", calibration=False)
    assert file.path.stat().st_size < 0.75 * middle.size + embedding.size + head.size
    outputs = file.interpreter["generate"](**inputs_for([[7, 9]], 3, [0]))
    logits = head @ np.maximum(middle @ embedding[9], 0)
    assert outputs["token_ids"][0, 0, 2] == logits.argmax()
    best_log_prob = logits.max() - np.log(np.exp(logits).sum())
    np.testing.assert_allclose(outputs["scores"], best_log_prob, atol=0.03)
    content = file.path.read_bytes()
    for table in (embedding, head):
        assert (table * 128).astype("int8").tobytes() in content
    assert file.metadata["keras_samplers"]["min_litert_version"] == "2.1.0"

    # LiteRT computes other numbers before 2.1, and knows op versions up to 13.
    stored = schema.ModelT.InitFromPackedBuf(file.path.read_bytes())
    op_versions = {(code.builtinCode, code.version) for code in stored.operatorCodes}
    assert (schema.BuiltinOperator.FULLY_CONNECTED, 14) in op_versions
    (entry,) = (x for x in stored.metadata if x.name == b"min_runtime_version")
    assert bytes(stored.buffers[entry.buffer].data).startswith(b"2.21.0")
    for version in ("1.2.0", "2.0.3"):
        monkeypatch.setattr("ai_edge_litert.__version__", version)
        with pytest.raises(ValueError, match=f"^.*int4.*LiteRT 2.1.*{version}$"):
            ks.load_litert(file.path)
    monkeypatch.setattr("ai_edge_litert.__version__", "2.1.0")
    assert ks.load_litert(file.path).generate([7, 9]) == [7, 9, logits.argmax()]


@hub
@slow
@turns(2)
def test_weights_that_a_flatbuffer_cannot_hold_follow_it(tmp_path, monkeypatch):
    monkeypatch.setattr(size_limits, "FLATBUFFER_BYTES", 1000)
    live = shared_generator(text_gpt2, run_eagerly=True)
    file = export(live, tmp_path)
    outputs = file.interpreter["generate"](**inputs_for([[5, 9]], 12, [0]))
    assert_same(outputs, live.decode([[5, 9]], 12, stop_token_ids=[1]))

    content = file.path.read_bytes()
    embedding = live.model.backbone.token_embedding.embeddings.numpy().tobytes()
    assert content.index(embedding) > content.index(b'"max_length": 12')
    assert Interpreter(model_content=content).get_signature_list()
    (tmp_path / "short.tflite").write_bytes(content[:-9])
    with pytest.raises(ValueError, match="cut short"):
        ks.load_litert(tmp_path / "short.tflite")

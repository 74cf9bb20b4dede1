"""Every key and tensor of a checkpoint is used, or known to be harmless, or named."""

import json

import ml_dtypes
import numpy as np
import pytest

import keras_samplers as ks
from tests.support import array
from tests.support.checkpoints import VOCAB, write_llama

pytestmark = pytest.mark.hub
UP = "model.layers.0.mlp.up_proj.weight"
EMBEDDING = "model.embed_tokens.weight"


def load(folder):
    return ks.Generator.from_preset(folder, preprocessor=None)


def change_tensors(folder, changes):
    """Sets tensors of a checkpoint, and returns all that it then has."""
    from safetensors.numpy import load_file, save_file

    tensors = load_file(folder / "model.safetensors") | changes
    save_file(tensors, folder / "model.safetensors")
    return tensors


def assert_refused(folder, *phrases):
    with pytest.raises(ValueError, match="Could not load") as error:
        load(folder)
    message = str(error.value).replace(str(folder), "")
    assert all(phrase in message for phrase in phrases), message
    assert len(message) < 350
    assert "Error" not in message


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"without": UP}, "mlp.up_proj.weight"),
        ({"without": "lm_head.weight"}, "lm_head.weight"),
        ({"attention_bias": True}, "attention_bias=True"),
        ({"hidden_act": "gelu"}, "hidden_act='gelu'"),
        ({"layer_types": ["sliding_attention"]}, "layer_types="),
        ({"head_dim": 4}, "head_dim=4"),
        ({"num_key_value_heads": 3}, "num_key_value_heads=3"),
        ({"rms_norm_eps": "1e-5"}, "rms_norm_eps='1e-5'"),
        ({"vocab_size": None}, "vocab_size=None"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_type='yarn'"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "`factor` in `rope_scaling`"),
        ({"rope_scaling": {"type": "linear", "factor": 2, "skew": 1}}, "skew=1"),
        ({"quantization_config": {"quant_method": "fp8"}}, "quantization_config"),
        ({"new_key": 2, "transformers_version": "9.0.0"}, "new_key=2"),
        ({"new_key": 2, "auto_map": {"AutoModel": "mine.Model"}}, "new_key=2"),
        ({"intermediate_size": 8}, "gate_proj.weight does not fit"),
        ({"num_key_value_heads": 1}, "k_proj.weight does not fit"),
        ({"num_hidden_layers": 2}, "lacks the tensor layers.1."),
        ({"model_type": "marian"}, "model_type='marian'"),
        ({"model_type": "bert"}, "model_type='bert'"),
        ({"model_type": "paligemma", "quantization": {"bits": 4}}, "quantization="),
    ],
    ids=str,
)
def test_a_config_that_would_load_wrongly_is_refused(changes, name, tmp_path):
    write_llama(tmp_path, **changes)
    assert_refused(tmp_path, name)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("model.layers.0.self_attn.q_proj.bias", np.ones(16, "float32")),
        ("model.layers.1.mlp.up_proj.weight", np.ones((16, 16), "float32")),
        (f"{UP}_scale", np.ones(16, "float32")),
        (UP, np.ones((16, 16), "int8")),
        (UP, np.ones((16, 16), ml_dtypes.float8_e4m3fn)),
        ("norm.weight", np.ones(16, "float32")),  # Beside `model.norm.weight`.
    ],
    ids=["bias", "layer", "scale", "int8", "fp8", "twice"],
)
def test_a_tensor_that_would_be_dropped_is_refused(name, value, tmp_path):
    write_llama(tmp_path)
    change_tensors(tmp_path, {name: value})
    assert_refused(tmp_path, name.removeprefix("model."))


def test_missing_and_damaged_files_are_named(tmp_path):
    write_llama(tmp_path)
    path = tmp_path / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    assert_refused(tmp_path, "model.safetensors is cut short")
    path.rename(tmp_path / "pytorch_model.bin")
    assert_refused(tmp_path, "no model.safetensors", "save_pretrained")
    index = {"weight_map": {UP: "model-1.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert_refused(tmp_path, "lacks model-1.safetensors")


def test_what_transformers_ignores_does_not_stop_a_checkpoint(tmp_path):
    write_llama(
        tmp_path,
        trained_by="us",
        transformers_version="4.40.0",
        layer_types=["full_attention"],
        rope_theta=None,
        rope_parameters={"rope_theta": 100.0},
    )
    unused = ["model.layers.0.self_attn.rotary_emb.inv_freq", "v_head.summary.bias"]
    tensors = change_tensors(tmp_path, {name: np.ones(4) for name in unused})
    stale_index = {"weight_map": {UP: "model-1.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(stale_index))
    with pytest.warns(UserWarning, match="ignored.*trained_by") as caught:
        table = load(tmp_path).model.backbone.token_embedding
    assert caught[0].filename == __file__
    np.testing.assert_array_equal(array(table.embeddings), tensors[EMBEDDING])


def test_a_stored_head_is_used_though_the_config_ties_it(tmp_path):
    write_llama(tmp_path, tie_word_embeddings=True)
    tensors = change_tensors(tmp_path, {})
    table = load(tmp_path).model.backbone.token_embedding
    head = array(table(np.eye(16, dtype="float32"), reverse=True))
    np.testing.assert_array_equal(head.T, tensors["lm_head.weight"])

    change_tensors(tmp_path, {"lm_head.weight": tensors[EMBEDDING]})
    assert load(tmp_path).model.backbone.token_embedding.tie_weights


def test_a_missing_end_token_is_transformers_default(tmp_path):
    write_llama(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["eos_token_id"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "tokenizer_config.json").write_text("{}")
    sampler = ks.GreedySampler(logit_bias={2: 99}, run_eagerly=True)
    ids = load(tmp_path).generate([VOCAB - 1], max_new_tokens=3, sampler=sampler)
    assert ids == [VOCAB - 1, 2]


def test_a_checkpoint_without_a_tokenizer_says_what_to_do(tmp_path):
    write_llama(tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(ValueError, match=r"no tokenizer\.json.*preprocessor=None"):
        ks.Generator.from_preset(tmp_path)

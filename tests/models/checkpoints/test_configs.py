"""Each key of `config.json` is honoured as in Transformers, or refused by name."""

import dataclasses
import functools
import json

import keras
import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.models.families import FAMILIES
from tests.support import array, config_sweep, peer_checkpoints
from tests.support.tiny_configs import TINY_CONFIGS

pytestmark = [pytest.mark.hub, pytest.mark.peers, pytest.mark.slow]
KEYS = {name: keys for family in FAMILIES for name, keys in family.config_keys.items()}
SWEEP_PARTS = 12
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
# What KerasHub's converter or its backbone gets wrong, and we must not refuse.
CORRECTED = {
    "gemma": {"rope_theta": 50.0, "rms_norm_eps": 0.1, "tie_word_embeddings": False},
    "gemma3_text": {"rope_local_base_freq": 50.0, "query_pre_attn_scalar": 8},
    "gemma4_text": {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "gpt2": {"layer_norm_epsilon": 0.1, "tie_word_embeddings": False},
    "llama": {"rope_scaling": {"type": "linear", "factor": 4.0}},
    "mistral": {"tie_word_embeddings": True},
    "phi3": {"sliding_window": 6},
    "qwen3": {"rope_scaling": YARN},
    "smollm3": {"tie_word_embeddings": False},
    "whisper": {"tie_word_embeddings": False, "num_mel_bins": 128},
}


def test_every_model_type_has_a_tiny_config():
    assert sorted(KEYS) == sorted(TINY_CONFIGS)


def config_classes(model_type):
    """Pairs our table for each section of a config with Transformers' class for it."""
    import transformers

    stored = json.loads(json.dumps(TINY_CONFIGS[model_type]))
    config = transformers.CONFIG_MAPPING[model_type].from_dict(stored)
    yield KEYS[model_type], type(config)
    for name, keys in KEYS[model_type].sections.items():
        yield keys, type(getattr(config, name))


@pytest.mark.parametrize("model_type", KEYS)
def test_every_field_is_listed_with_transformers_default(model_type):
    for keys, config_class in config_classes(model_type):
        defaults = {x.name: x.default for x in dataclasses.fields(config_class)}
        assert not keys.unknown(dict.fromkeys(defaults.keys() - keys.sections, 1))
        ours = {**keys.honoured, **{key: x[0] for key, x in keys.required.items()}}
        for key in ours.keys() & defaults.keys() - {"is_encoder_decoder"}:
            # Transformers works out such a default later, and the sweep compares that.
            if defaults[key] is not None and ours[key] is not None:
                assert ours[key] == json.loads(json.dumps(defaults[key])), key
            elif not key.endswith(("rope_parameters", "tie_word_embeddings")):
                assert not any([ours[key], defaults[key]]), key


@pytest.mark.turns(4)
@pytest.mark.parametrize("resaved", [False, True], ids=["published", "resaved"])
@pytest.mark.parametrize("model_type", KEYS)
def test_a_checkpoint_answers_as_in_transformers(model_type, resaved, tmp_path):
    peer_checkpoints.write(tmp_path, TINY_CONFIGS[model_type], resaved=resaved)
    ours = peer_checkpoints.load(tmp_path)
    peer_checkpoints.compare(ours, peer_checkpoints.load_peer(tmp_path))


@pytest.mark.parametrize("model_type", CORRECTED)
def test_our_corrections_survive_saving(model_type, tmp_path):
    config = TINY_CONFIGS[model_type] | CORRECTED[model_type]
    peer_checkpoints.write(tmp_path, config)
    peer_checkpoints.load(tmp_path).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    peer_checkpoints.compare(loaded, peer_checkpoints.load_peer(tmp_path))


def test_an_uncompared_model_type_loads_with_warnings(tmp_path):
    from safetensors.numpy import load_file, save_file

    side = {k: x for k, x in TINY_CONFIGS["gemma2"].items() if k != "model_type"}
    config = {"model_type": "t5gemma", "encoder": side, "decoder": side}
    peer_checkpoints.write(tmp_path, config | {"vocab_size": 128}, resaved=True)
    path = min(tmp_path.glob("*.safetensors"))
    save_file(load_file(path) | {"stray.weight": np.ones(1)}, path)
    with (
        pytest.warns(UserWarning, match="not compared the model type 't5gemma'"),
        pytest.warns(UserWarning, match="did not read the tensor stray.weight"),
    ):
        peer_checkpoints.load(tmp_path)


def test_experts_of_another_size_are_named(tmp_path):
    config = TINY_CONFIGS["qwen3_moe"]
    peer_checkpoints.write(tmp_path, config)
    changed = config | {"moe_intermediate_size": 4}
    (tmp_path / "config.json").write_text(json.dumps(changed))
    with pytest.raises(ValueError, match=r"mlp\.experts\..* does not fit the sizes"):
        peer_checkpoints.load(tmp_path)


def test_gpt_oss_in_mxfp4_answers_as_in_transformers(tmp_path):
    import torch
    from safetensors.torch import load_file, save_file
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    config = TINY_CONFIGS["gpt_oss"]
    path = peer_checkpoints.write(tmp_path, config) / "model.safetensors"
    peer = peer_checkpoints.load_peer(tmp_path)
    tensors = load_file(path)
    torch.manual_seed(0)
    for name, parameter in peer.named_parameters():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, inputs, outputs = tensors.pop(name).shape
            shape = (experts, outputs, inputs // 32)
            blocks = torch.randint(256, (*shape, 16), dtype=torch.uint8)
            scales = torch.randint(121, 125, shape, dtype=torch.uint8)
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            parameter.data = convert_moe_packed_tensors(blocks, scales).float()
    save_file(tensors, path)
    quantized = config | {"quantization_config": {"quant_method": "mxfp4"}}
    (tmp_path / "config.json").write_text(json.dumps(quantized))
    peer_checkpoints.compare(peer_checkpoints.load(tmp_path), peer)


def test_gemma_3_reads_an_image_as_in_transformers(tmp_path):
    import torch

    peer_checkpoints.write(tmp_path, TINY_CONFIGS["gemma3"] | {"image_token_index": 9})
    ids = np.array([[5, 6, 9, 9, 9, 9, 7, 8]])
    is_image = (ids == 9).astype(int)
    images = np.random.default_rng(0).random((1, 16, 16, 3), "float32")
    expected = peer_checkpoints.load_peer(tmp_path)(
        input_ids=torch.tensor(ids),
        pixel_values=torch.tensor(images).permute(0, 3, 1, 2),
        token_type_ids=torch.tensor(is_image),
    )
    inputs = {"token_ids": ids, "padding_mask": np.ones_like(ids)}
    inputs |= {"images": images[None], "vision_mask": is_image}
    inputs["vision_indices"] = np.array([[2, 3, 4, 5]])
    logits = peer_checkpoints.load(tmp_path).model(inputs)
    np.testing.assert_allclose(array(logits), expected.logits.detach(), atol=1e-3)


@pytest.mark.turns(4)
@pytest.mark.parametrize("model_type", KEYS)
def test_the_dtype_reaches_the_decoder(model_type, tmp_path):
    peer_checkpoints.write(tmp_path, TINY_CONFIGS[model_type])
    ours = ks.Generator.from_preset(tmp_path, preprocessor=None, dtype="bfloat16")
    backbone = ours.model if model_type == "whisper" else ours.model.backbone
    assert backbone.token_embedding.embeddings.dtype == "bfloat16"
    assert keras.config.dtype_policy().name == "float32"


def test_a_gemma_4_preset_gets_its_own_task_and_not_its_assistants(tmp_path):
    peer_checkpoints.write(tmp_path / "checkpoint", TINY_CONFIGS["gemma4_text"])
    task = peer_checkpoints.load(tmp_path / "checkpoint").model
    task.backbone.save_to_preset(str(tmp_path / "preset"))
    from_preset = peer_checkpoints.load(tmp_path / "preset").model
    assert type(task).__name__ == type(from_preset).__name__ == "Gemma4CausalLM"


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    """`baseline(model_type)` gives Transformers' answer under the unchanged config."""
    return functools.cache(
        lambda name: config_sweep.baseline_of(name, tmp_path_factory.mktemp(name))
    )


@pytest.mark.turns(SWEEP_PARTS)
@pytest.mark.parametrize("part", range(SWEEP_PARTS))
def test_any_change_of_one_key_is_honoured_or_refused(part, baseline, tmp_path):
    changes = [x for name in TINY_CONFIGS for x in config_sweep.changes_of(name)]
    outcomes = set()
    for i, change in enumerate(changes[part::SWEEP_PARTS]):
        print(change)  # The last line of a failure's output names its change.
        expected = baseline(change.model_type)
        outcomes.add(config_sweep.outcome(change, expected, tmp_path / str(i)))
    assert outcomes >= {"honoured", "refused", "harmless"}

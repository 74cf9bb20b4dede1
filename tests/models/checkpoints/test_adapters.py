"""A folder with a LoRA adapter answers as PEFT's model does, or is refused by name."""

import json
import shutil

import pytest

import keras_samplers as ks
from keras_samplers.models.checkpoints.lora import base_model_source
from tests.support import peer_checkpoints
from tests.support.checkpoints import tokenizer, write_tokenizer
from tests.support.tiny_configs import TINY_CONFIGS

pytestmark = [
    pytest.mark.hub,
    pytest.mark.peers,
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning:peft"),
]
TIED = {"tie_word_embeddings": True}
# For each case: the model type, changes to its config, and the adapter's config.
CASES = {
    "default": ("llama", {}, {}),
    "patterns": (
        "qwen2",
        {},
        {
            "target_modules": "all-linear",
            "use_rslora": True,
            "rank_pattern": {"up_proj": 5},
            "alpha_pattern": {r"^model\.layers\.1\.self_attn\.q_proj": 1, "v_proj": 3},
        },
    ),
    "biases": ("qwen2", {}, {"bias": "all"}),
    "fused": ("phi3", {}, {"target_modules": ["qkv_proj", "gate_up_proj"]}),
    "transposed": ("gpt2", {}, {"target_modules": ["c_attn", "c_proj"]}),
    "seq2seq": ("t5", {}, {}),
    "speech": ("whisper", {}, {"target_modules": ["k_proj", "fc1", "proj_out"]}),
    "tied embedding": ("llama", TIED, {"target_modules": ["embed_tokens"]}),
    "tied head": ("gemma", TIED, {"target_modules": ["lm_head"]}),
    "whole modules": ("llama", TIED, {"modules_to_save": ["embed_tokens", "norm"]}),
    "multimodal": ("gemma3", {}, {"target_modules": ["q_proj"]}),
}


def write_adapter(folder, model_type, changes, options):
    """Writes the folders `base` and `adapter`, and returns PEFT's model."""
    import peft

    peer_checkpoints.write(folder / "base", TINY_CONFIGS[model_type] | changes)
    base = peer_checkpoints.load_peer(folder / "base")
    peer = peft.get_peft_model(base, peft.LoraConfig(r=2, lora_alpha=1.5, **options))
    trained = [(name, x) for name, x in peer.named_parameters() if x.requires_grad]
    peer_checkpoints.randomize(trained, seed=1)
    save_embeddings = "modules_to_save" in options or "auto"
    peer.save_pretrained(folder / "adapter", save_embedding_layers=save_embeddings)
    return peer.eval()


def change_adapter_config(folder, **changes):
    path = folder / "adapter" / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("case", CASES)
def test_an_adapter_is_merged_into_its_base_model(case, tmp_path):
    peer = write_adapter(tmp_path, *CASES[case])
    peer_checkpoints.compare(peer_checkpoints.load(tmp_path / "adapter"), peer)


def test_an_adapter_brings_its_own_tokenizer_and_template(tmp_path):
    write_adapter(tmp_path, "llama", {"vocab_size": 320}, {})
    write_tokenizer(tmp_path / "base", "pieces")
    (tmp_path / "base" / "chat_template.jinja").write_text("the base model's")
    (tmp_path / "base" / "special_tokens_map.json").write_text('{"eos_token": "<s>"}')
    write_tokenizer(tmp_path / "adapter", "bytes")
    model = ks.Generator.from_preset(tmp_path / "adapter")
    assert model.tokenize("the fox") == tokenizer("bytes").encode("the fox").ids
    assert "<|im_start|>" in model.chat_template
    model.chat_template = "{{ eos_token }}"
    assert model.tokenize([{"role": "user", "content": ""}]) == [2]


def test_an_adapter_beside_a_model_is_merged_into_that_with_a_warning(tmp_path):
    peer = write_adapter(tmp_path, *CASES["default"])
    base = tmp_path / "base"
    shutil.copytree(tmp_path / "adapter", base, dirs_exist_ok=True)
    change_adapter_config(tmp_path, base_model_name_or_path="/moved/away")
    with pytest.warns(UserWarning, match="both a model and an adapter") as caught:
        peer_checkpoints.compare(peer_checkpoints.load(base), peer)
    assert caught[0].filename == peer_checkpoints.__file__

    (base / "adapter_model.safetensors").unlink()
    peer_checkpoints.compare(peer_checkpoints.load(base), peer.unload())


@pytest.mark.parametrize(
    ("name", "revision", "source"),
    [("gpt2", None, "hf://gpt2"), ("owner/model", "v1", "hf://owner/model@v1")],
)
def test_a_base_model_that_is_no_folder_is_on_the_hub(name, revision, source, tmp_path):
    config = {"base_model_name_or_path": name, "revision": revision}
    assert base_model_source(str(tmp_path), config) == source


def test_an_adapter_that_adds_tokens_is_refused(tmp_path):
    write_adapter(tmp_path, *CASES["whole modules"])
    peer_checkpoints.write(
        tmp_path / "base", TINY_CONFIGS["llama"] | {"vocab_size": 99}
    )
    with pytest.raises(ValueError, match=r"resizes \w+\.weight.*Merge it"):
        peer_checkpoints.load(tmp_path / "adapter")


@pytest.mark.parametrize(
    "changes",
    [
        {"peft_type": "IA3"},
        {"use_dora": True},
        {"init_lora_weights": "pissa"},
        {"task_type": "SEQ_CLS"},
        {"layer_replication": [[0, 2], [1, 2]]},
        {"alora_invocation_tokens": [5]},
        {"base_model_name_or_path": "/moved/away"},
        {"base_model_name_or_path": None},
    ],
    ids=str,
)
def test_an_adapter_that_would_merge_wrongly_is_refused(changes, tmp_path):
    write_adapter(tmp_path, *CASES["default"])
    change_adapter_config(tmp_path, **changes)
    with pytest.raises(ValueError, match=f"Received: {next(iter(changes))}="):
        peer_checkpoints.load(tmp_path / "adapter")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 1}, "no place for the tensor layers.1.self_attn"),
        ({"hidden_size": 16}, "q_proj does not fit the base model"),
    ],
)
def test_an_adapter_for_another_model_is_refused(changes, message, tmp_path):
    write_adapter(tmp_path, *CASES["default"])
    peer_checkpoints.write(tmp_path / "other", TINY_CONFIGS["llama"] | changes)
    change_adapter_config(tmp_path, base_model_name_or_path=str(tmp_path / "other"))
    with pytest.raises(ValueError, match=message):
        peer_checkpoints.load(tmp_path / "adapter")

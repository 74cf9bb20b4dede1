"""GPT-2, from Radford et al. 2019."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import keras

from keras_samplers.models.checkpoints.config import COMMON_KEYS, Config, ConfigKeys
from keras_samplers.models.families.family import Family
from keras_samplers.models.keras_hub import blocks, describe, private
from keras_samplers.models.transformer.model import Transformer

_KEYS = COMMON_KEYS | ConfigKeys(
    honoured={
        "vocab_size": 50257,
        "n_positions": 1024,
        "n_embd": 768,
        "n_layer": 12,
        "n_head": 12,
        "n_inner": None,
        "resid_pdrop": 0.1,
        "layer_norm_epsilon": 1e-5,
        "tie_word_embeddings": True,
        "bos_token_id": 50256,
        "eos_token_id": 50256,
    },
    required={
        "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
    },
    harmless=(
        *("n_ctx", "n_special", "predict_special_tokens", "reorder_and_upcast_attn"),
        *("embd_pdrop", "attn_pdrop", "summary_type", "summary_use_proj"),
        *("summary_activation", "summary_proj_to_labels", "summary_first_dropout"),
    ),
    aliases={
        "hidden_size": "n_embd",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    },
)


class GPT2(Family):
    task_name = "GPT2CausalLM"
    config_keys = MappingProxyType({"gpt2": _KEYS})
    embedding_names = ("wte.weight",)
    transposed_tensors = r"h\..*"

    def backbone_arguments(self, config: Config) -> dict[str, Any]:
        return {"intermediate_dim": config["n_inner"]} if config["n_inner"] else {}

    def harmless_tensors(self, config: Config) -> Sequence[str]:
        # Old checkpoints store the causal mask, and some have a second task's head.
        return [r"h\.\d+\.attn\.(masked_)?bias", r"multiple_choice_head\..*"]

    def correct_backbone(self, backbone: keras.Model, config: Config) -> None:
        private.set_epsilons(backbone, config["layer_norm_epsilon"])

    def describe(self, backbone: keras.Model) -> Transformer:
        return describe.decoder_only(
            backbone,
            [blocks.standard_block(layer) for layer in backbone.transformer_layers],
            backbone.layer_norm,
            positions=describe.position_embedding(backbone.position_embedding),
        )

"""A tiny `config.json` for each model type that we compare with Transformers."""

FULL = "full_attention"
SLIDING = "sliding_attention"

_IDS = {"vocab_size": 128, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
_DECODER = _IDS | {
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
}
_WINDOW = {"sliding_window": 6}
# The window is there, and switched off.
_QWEN = _DECODER | _WINDOW | {"max_window_layers": 1}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
_GEMMA = _DECODER | _WINDOW | {"head_dim": 16}
_GEMMA3 = _GEMMA | {"query_pre_attn_scalar": 16, "sliding_window_pattern": 2}
_GEMMA4 = _GEMMA | {
    "num_hidden_layers": 4,
    "layer_types": [SLIDING, FULL] * 2,
    "num_kv_shared_layers": 2,
    "global_head_dim": 32,
    "hidden_size_per_layer_input": 4,
    "vocab_size_per_layer_input": 128,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 8,
}
_QWEN3_5 = _DECODER | {
    "head_dim": 32,
    "full_attention_interval": 2,
    "rope_parameters": {"rope_theta": 100.0, "mrope_section": [2, 1, 1]},
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_VISION = _ENCODER | {"intermediate_size": 8}
_T5 = _IDS | {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 2, "num_heads": 2}
_T5["decoder_start_token_id"] = 0
_BART = _IDS | {"d_model": 16, "max_position_embeddings": 64}
for _side in ("encoder", "decoder"):
    _BART |= {
        f"{_side}_layers": 1,
        f"{_side}_attention_heads": 2,
        f"{_side}_ffn_dim": 8,
    }
_WHISPER = {key: x for key, x in _BART.items() if key != "max_position_embeddings"} | {
    "encoder_layers": 2,
    "num_mel_bins": 8,
    "max_source_positions": 8,
    "max_target_positions": 64,
    "decoder_start_token_id": 1,
}

_SIZES = {
    "bart": _BART,
    "gemma": _DECODER | {"head_dim": 16},
    "gemma2": _GEMMA | {"query_pre_attn_scalar": 16, "attn_logit_softcapping": 2.0},
    "gemma3": {
        "text_config": _GEMMA3,
        "vision_config": _VISION | {"image_size": 16, "patch_size": 2},
        "mm_tokens_per_image": 4,
    },
    "gemma3_text": _GEMMA3,
    "gemma4": {
        "text_config": _GEMMA4,
        "vision_config": _VISION
        | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 64},
        "audio_config": _ENCODER | {"output_proj_dims": 8},
    },
    "gemma4_text": _GEMMA4,
    "gpt2": _IDS | {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 64},
    "gpt_oss": _DECODER
    | _WINDOW
    | {"intermediate_size": 32, "head_dim": 16, "num_local_experts": 8},
    "llama": _DECODER,
    "mistral": _DECODER | _WINDOW,
    "mixtral": _DECODER | {"num_local_experts": 4},
    "mt5": _T5,
    "phi3": _DECODER,
    "qwen2": _QWEN,
    "qwen2_moe": _QWEN | _EXPERTS | {"shared_expert_intermediate_size": 8},
    "qwen3": _QWEN | {"head_dim": 16},
    "qwen3_5": {
        "text_config": _QWEN3_5,
        "vision_config": {
            "depth": 1,
            "hidden_size": 16,
            "num_heads": 2,
            "intermediate_size": 8,
            "out_hidden_size": 32,
            "patch_size": 2,
            "num_position_embeddings": 16,
        },
    },
    "qwen3_5_text": _QWEN3_5,
    "qwen3_moe": _DECODER | _WINDOW | _EXPERTS,
    "smollm3": _DECODER | _WINDOW | {"no_rope_layer_interval": 2},
    "t5": _T5,
    "whisper": _WHISPER,
}
TINY_CONFIGS = {name: {"model_type": name} | sizes for name, sizes in _SIZES.items()}

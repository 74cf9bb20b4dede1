"""Tiny random KerasHub language models, for testing samplers.

    model, inputs = FAMILIES["gpt2"]()
    model.compile(sampler="greedy")
    model.generate(inputs, stop_token_ids=None)

Vocabulary 32, no preprocessor, batch of 2 with prompts of 3 and 5 tokens in a
buffer of 12. Id 0 is padding; ids 1 and 2 are not in any prompt, so they can
serve as stop ids. Weights are redrawn from a fixed NumPy seed, wide enough for
the output to depend on the context. Global random state is not reseeded.

Each call builds a new model. `tests.support.models.family` gives a shared one.
"""

import numpy as np
from keras_hub import models

VOCAB = 32
LENGTH = 12
PROMPTS = [[5, 9, 14], [7, 21, 3, 30, 11]]
SOURCES = [[4, 17, 8, 25, 13, 6], [19, 10, 28]]


def _pad(rows, length, left=False):
    ids = np.zeros((len(rows), length), "int32")
    for out, row in zip(ids, rows, strict=True):
        start = length - len(row) if left else 0
        out[start : start + len(row)] = row
    return ids, ids != 0


def causal_inputs(prompts=PROMPTS, length=LENGTH):
    ids, mask = _pad(prompts, length)
    return {"token_ids": ids, "padding_mask": mask}


def seq2seq_inputs(prompts=PROMPTS, sources=SOURCES, length=LENGTH):
    encoder_ids, encoder_mask = _pad(sources, 8)
    decoder_ids, decoder_mask = _pad(prompts, length)
    return {
        "encoder_token_ids": encoder_ids,
        "encoder_padding_mask": encoder_mask,
        "decoder_token_ids": decoder_ids,
        "decoder_padding_mask": decoder_mask,
    }


def rwkv_inputs(prompts=PROMPTS, length=LENGTH):
    """All but the last prompt token, left-padded; the last opens the buffer."""
    context, context_mask = _pad([p[:-1] for p in prompts], 16, left=True)
    buffer, mask = _pad([p[-1:] for p in prompts], length)
    return {
        "token_ids": context,
        "input_padding_mask": context_mask,
        "predict_token_ids": buffer,
        "padding_mask": mask,
    }


def random_task(cls, backbone, scale=0.4):
    """A task of class `cls` around `backbone`, whose weights it draws anew."""
    rng = np.random.default_rng(0)
    for weight in backbone.trainable_weights:
        noise = rng.normal(size=weight.shape)
        if "embeddings" in weight.name:
            weight.assign(0.3 * noise)
        elif len(weight.shape) > 1:
            weight.assign(scale * noise)
        elif np.ptp(weight.numpy()) > 0:  # Leave norm scales and biases alone.
            weight.assign(0.1 * noise)
    return cls(backbone=backbone, preprocessor=None)


_SIZE = {
    "vocabulary_size": VOCAB,
    "num_layers": 2,
    "hidden_dim": 16,
    "intermediate_dim": 32,
}
_GROUPED = dict(_SIZE, num_query_heads=2, num_key_value_heads=1)


def gpt2():
    backbone = models.GPT2Backbone(**_SIZE, num_heads=2, max_sequence_length=64)
    return random_task(models.GPT2CausalLM, backbone), causal_inputs()


def llama():
    backbone = models.LlamaBackbone(**_GROUPED)
    return random_task(models.LlamaCausalLM, backbone), causal_inputs()


def gemma():
    backbone = models.GemmaBackbone(**_GROUPED, head_dim=8)
    return random_task(models.GemmaCausalLM, backbone), causal_inputs()


def gemma3():
    backbone = models.Gemma3Backbone(**_GROUPED, head_dim=8, image_size=None)
    # Without "images", generate() fails on the None that generate_step returns.
    inputs = dict(causal_inputs(), images=np.zeros((2, 0, 1, 1, 3), "float32"))
    return random_task(models.Gemma3CausalLM, backbone), inputs


def gemma4():
    backbone = models.Gemma4Backbone(
        **_GROUPED, head_dim=8, image_size=None, sliding_window_pattern=2
    )
    return random_task(models.Gemma4CausalLM, backbone), causal_inputs()


def qwen3_5():
    backbone = models.Qwen3_5Backbone(
        **_GROUPED,
        head_dim=8,
        layer_types=["linear_attention", "full_attention"],
        partial_rotary_factor=0.5,
        linear_num_key_heads=2,
        linear_num_value_heads=2,
        linear_key_head_dim=4,
        linear_value_head_dim=4,
    )
    return random_task(models.Qwen3_5CausalLM, backbone), causal_inputs()


def rwkv7():
    backbone = models.RWKV7Backbone(
        vocabulary_size=VOCAB,
        num_layers=2,
        hidden_size=16,
        head_size=8,
        intermediate_dim=32,
        gate_lora=4,
        mv_lora=4,
        aaa_lora=4,
        decay_lora=4,
    )
    return random_task(models.RWKV7CausalLM, backbone), rwkv_inputs()


def bart():
    backbone = models.BartBackbone(**_SIZE, num_heads=2, max_sequence_length=64)
    return random_task(models.BartSeq2SeqLM, backbone, scale=0.18), seq2seq_inputs()


def t5():
    backbone = models.T5Backbone(**_SIZE, num_heads=2)
    return random_task(models.T5Seq2SeqLM, backbone), seq2seq_inputs()


def t5gemma():
    stack = {
        "hidden_dim": 16,
        "intermediate_dim": 32,
        "num_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 8,
        "layer_types": ["full_attention"] * 2,
    }
    both = {
        f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in stack.items()
    }
    backbone = models.T5GemmaBackbone(
        vocabulary_size=VOCAB, cross_attention_hidden_size=16, **both
    )
    return random_task(models.T5GemmaSeq2SeqLM, backbone), seq2seq_inputs()


FAMILIES = {
    f.__name__: f
    for f in (gpt2, llama, gemma, gemma3, gemma4, qwen3_5, rwkv7, bart, t5, t5gemma)
}

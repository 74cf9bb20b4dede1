"""Tiny Hugging Face checkpoints, with real tokenizers and random weights."""

import functools
import json

import numpy as np
from keras import ops

import keras_samplers as ks

SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CORPUS = ["the fox ran home . is n't it ? user assistant system\n"] * 2
VOCAB = 320  # More than any of the tokenizers has.


def tokenizer(kind):
    """A new tokenizer: `bytes` like GPT-2's, `pieces` Llama 2's or `unigram` T5's."""
    from tokenizers import Tokenizer

    return Tokenizer.from_str(_trained_tokenizer(kind).to_str())


@functools.cache
def _trained_tokenizer(kind):
    from tokenizers import (
        Tokenizer,
        decoders,
        models,
        pre_tokenizers,
        processors,
        trainers,
    )

    if kind == "bytes":
        trained = Tokenizer(models.BPE())
        trained.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        trained.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=300,
            special_tokens=SPECIAL,
            initial_alphabet=alphabet,
            show_progress=False,
        )
        trained.train_from_iterator(CORPUS, trainer)
        return trained
    pieces = [*SPECIAL, *(f"<0x{i:02X}>" for i in range(256) if kind == "pieces")]
    pieces += [
        "▁",
        *"abcdefghijklmnopqrstuvwxyz.?'<|_>\n",
        "▁the",
        "▁fox",
        "▁ran",
        "▁home",
    ]
    trained = Tokenizer(
        models.Unigram([(x, -1.0) for x in pieces], 0, kind == "pieces")
    )
    trained.add_special_tokens(SPECIAL)
    trained.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    trained.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    single = "<s> $A" if kind == "pieces" else "$A </s>"
    trained.post_processor = processors.TemplateProcessing(
        single, special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    return trained


def write_tokenizer(folder, kind):
    """Writes a checkpoint's two tokenizer files, with a chat template."""
    tokenizer(kind).save(str(folder / "tokenizer.json"))
    config = {
        "bos_token": "<s>",
        "eos_token": "</s>",
        "unk_token": "<unk>",
        "chat_template": TEMPLATE,
        "clean_up_tokenization_spaces": kind == "unigram",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def write_llama(folder, kind="bytes", generation=None, without=None, **config):
    """Writes a one-layer Llama checkpoint, and returns its folder as a string.

    Args:
        folder: Where to write it.
        kind: The kind of its tokenizer.
        generation: The contents of `generation_config.json`, if it is to have one.
        without: The name of a tensor to leave out.
        **config: Changes to `config.json`.
    """
    from safetensors.numpy import save_file

    write_tokenizer(folder, kind)
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": VOCAB,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": 300,
        "rope_theta": 100.0,
        "tie_word_embeddings": False,
        "bos_token_id": 1,
        "eos_token_id": 2,
    } | config
    (folder / "config.json").write_text(json.dumps(config))
    if generation is not None:
        (folder / "generation_config.json").write_text(json.dumps(generation))
    parts = [f"self_attn.{x}" for x in "qkvo"] + [
        f"mlp.{x}" for x in ("gate", "up", "down")
    ]
    shapes = {f"model.layers.0.{part}_proj": (16, 16) for part in parts}
    shapes |= {
        f"model.layers.0.{x}_layernorm": (16,) for x in ("input", "post_attention")
    }
    shapes |= {
        "model.norm": (16,),
        "model.embed_tokens": (VOCAB, 16),
        "lm_head": (VOCAB, 16),
    }
    rng = np.random.default_rng(0)
    weights = {
        f"{name}.weight": rng.normal(size=shape).astype("float32") / 2
        for name, shape in shapes.items()
    }
    weights.pop(without, None)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return str(folder)


class _Script(ks.LogitsProcessor):
    """Makes the next of `ids` the likeliest token at each step."""

    def __init__(self, ids):
        self.ids = np.int32([*ids, ids[-1]])

    def __call__(self, logits, context):
        step = ops.sum(ops.cast(context.generated_mask, "int32"), axis=-1)
        return ops.one_hot(ops.take(self.ids, step), logits.shape[-1])


def saying(ids):
    """Arguments of `generate` that make any model answer with `ids`."""
    sampler = ks.GreedySampler(processors=[_Script(ids)], run_eagerly=True)
    return {"sampler": sampler, "max_new_tokens": len(ids)}


def random_text(rng, most=12):
    """A text of fewer than `most` pieces that tokenizers often get wrong."""
    parts = [
        "the",
        " fox",
        "ran",
        " ",
        "  ",
        "\n",
        "\n\n",
        "\t",
        "    ",
        ".",
        " .",
        "12",
    ]
    parts += [" n't", "🦊", "👩‍👩‍👧", "鯨", "日本語", "é", "<|im_end|>"]
    return "".join(rng.choice(parts, rng.integers(1, most)))

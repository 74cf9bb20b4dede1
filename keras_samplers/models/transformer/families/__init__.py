"""The models of the fast path. Each module describes one family."""

from collections.abc import Callable
from typing import Any

from keras_samplers.models.hub import is_hub
from keras_samplers.models.transformer import describe, stock
from keras_samplers.models.transformer.families import (
    bart,
    functional,
    gemma,
    gpt2,
    llama,
    mistral,
    phi3,
    qwen,
    smollm3,
    t5,
)
from keras_samplers.models.transformer.layers import Target
from keras_samplers.models.transformer.model import Transformer

# By the class in `keras_hub.models`. Each takes the backbone.
FAMILIES: dict[str, Callable[[Any], Transformer]] = {
    "BartSeq2SeqLM": bart.bart,
    "Gemma3CausalLM": gemma.gemma,
    "GemmaCausalLM": gemma.gemma,
    "GPT2CausalLM": gpt2.gpt2,
    "LlamaCausalLM": llama.llama,
    "MistralCausalLM": mistral.mistral,
    "Phi3CausalLM": phi3.phi3,
    "Qwen3CausalLM": qwen.qwen3,
    "QwenCausalLM": qwen.qwen2,
    "SmolLM3CausalLM": smollm3.smollm3,
    "T5Seq2SeqLM": t5.t5,
}


def transformer_for(model: Any, target: Target) -> Transformer | None:
    """The fast path for `model`; `None` if its own layers may compute anything else."""
    family = next((x for task, x in FAMILIES.items() if is_hub(model, task)), None)
    try:
        if family is None:
            return None if is_hub(model, "Task") else functional.functional(model)
        stock.require_stock(model.backbone)
        stock.require_stock(model, deep=False)
        return describe.for_target(family(model.backbone), target)
    # Another release of Keras or KerasHub has other private attributes.
    except (stock.Unsupported, AttributeError):
        return None

"""GPT-2, from Radford et al. 2019."""

from typing import Any

from keras_samplers.models.transformer import describe
from keras_samplers.models.transformer.families.standard import standard_block
from keras_samplers.models.transformer.model import Transformer


def gpt2(backbone: Any) -> Transformer:
    return describe.decoder_only(
        backbone,
        [standard_block(layer) for layer in backbone.transformer_layers],
        backbone.layer_norm,
        positions=describe.learned_positions(backbone.position_embedding),
    )

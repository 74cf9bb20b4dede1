"""BART, from Lewis et al. 2019."""

from typing import Any

from keras_samplers.models.transformer import describe
from keras_samplers.models.transformer.families.standard import standard_block
from keras_samplers.models.transformer.layers import Embedding
from keras_samplers.models.transformer.model import Stack, Transformer
from keras_samplers.models.transformer.stock import require


def bart(backbone: Any) -> Transformer:
    table = backbone.token_embedding

    def stack(side: str, kind: str) -> Stack:
        embedding = Embedding(
            describe.tokens(table),
            describe.learned_positions(getattr(backbone, f"{side}_position_embedding")),
            norm=describe.norm(getattr(backbone, f"{side}_embeddings_layer_norm")),
        )
        layers = getattr(backbone, f"{side}_transformer_layers")
        require(len(layers) == backbone.num_layers)
        return Stack(embedding, tuple(standard_block(x, kind) for x in layers))

    return Transformer(
        stack("decoder", "TransformerDecoder"),
        describe.head(table),
        table.output_dim,
        table.compute_dtype,
        stack("encoder", "TransformerEncoder"),
    )

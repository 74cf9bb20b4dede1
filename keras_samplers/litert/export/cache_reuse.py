"""What the signature `extend` can keep of an earlier state.

With a prompt cache, the state's inputs have three more tensors: `FILE_ID`, `REUSED` and
`CACHED_IDS`.
"""

import secrets

from keras import ops

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding.batch import Batch, positions
from keras_samplers.decoding.language_model import RowPrefixes
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.litert.export.inputs import FILE_ID, Tensors
from keras_samplers.litert.export.state_tensors import FileState
from keras_samplers.models.adapters.model_set import ModelSet

REUSED = "reused"  # int32 `[B]`, how many tokens of the prompts were not read again.
# int32 `[B, T]`: the tokens whose keys and values the cache has, followed by -1.
CACHED_IDS = "cached_ids"


def new_file_id(models: ModelSet, config: SearchConfig) -> int:
    """Checks that the file can have a prompt cache, and returns an id for its state.

    The id is never 0, so a state of zeros is that of no file.
    """
    if cause := models.why_no_prefix(config):
        raise ValueError(
            f"This file can have no prompt cache, since {cause}. "
            "Received: prompt_cache=True"
        )
    return 1 + secrets.randbelow(2**31 - 1)


def cached_ids(
    state: FileState, outputs: Tensors, valid: Tensor, config: SearchConfig
) -> Tensor:
    """`CACHED_IDS`: each prompt's first sequence, as far as the model was fed it."""
    if config.reorders:  # Each beam has its own continuation, so keep the prompt.
        ends = state.inputs["prompt_lengths"]
    else:
        ends = outputs["lengths"][:, 0]
    # The last token has been chosen, but not yet fed to the model.
    fed_ends = ops.where(valid, ops.minimum(ends, state.loop.search.index) - 1, 0)
    token_ids = outputs["token_ids"][:, 0]
    return ops.where(positions(token_ids) < fed_ends[:, None], token_ids, -1)


def common_prefixes(
    earlier: FileState, inputs: Tensors, batch: Batch, config: SearchConfig
) -> RowPrefixes:
    """What each prompt shares with its own row of the `earlier` state.

    All rows are read in step, so the shortest of these prefixes counts. The state of
    another file shares nothing.
    """
    is_same_file = earlier.inputs[FILE_ID] == inputs[FILE_ID]
    is_cached = ops.logical_and(
        is_same_file[:, None], earlier.inputs[CACHED_IDS] == batch.token_ids
    )
    # A prompt's last token must be read in any case, since it gives the first logits.
    most = batch.start - 1
    length = ops.min(ops.where(is_cached, most, positions(is_cached)))
    length = ops.clip(length, 0, ops.maximum(most, 0))
    return RowPrefixes(earlier.loop.cache.first_rows(config.rows_per_prompt), length)

"""The methods `tokenize` and `detokenize` of a `Generator` and of an exported file."""

from keras_samplers.arguments import checks
from keras_samplers.arguments.host_arrays import to_python
from keras_samplers.text import generate_inputs, lengths
from keras_samplers.text.chat.options import ChatOptions
from keras_samplers.text.model_facts import ModelFacts
from keras_samplers.text.prompt_batch import SOURCE_IDS, SOURCE_MASK
from keras_samplers.text.tokenizer import Tokenizer


def tokenize(
    value: object,
    model: ModelFacts,
    tokenizer: Tokenizer | None,
    chat: ChatOptions,
) -> list[int] | list[list[int]]:
    """The ids that `generate` would read; for a seq2seq model, the encoder's ids."""
    if model.encoder_decoder is not None and not model.encoder_decoder.takes_ids:
        raise TypeError(
            "`tokenize` gives the ids of a source, and this model's source is floats. "
            f"Received: inputs of type {type(value).__name__}"
        )
    length_for = lengths.buffer_length_rule(model, None, None)
    inputs = generate_inputs.read(value, model, tokenizer, length_for, chat)
    prompts = inputs.prompts
    if SOURCE_IDS in prompts.model_inputs:
        token_ids = prompts.model_inputs[SOURCE_IDS]
        masks = prompts.model_inputs[SOURCE_MASK]
    else:
        token_ids = prompts.token_ids
        masks = prompts.mask
    rows = [ids[mask > 0].tolist() for ids, mask in zip(token_ids, masks, strict=True)]
    return rows[0] if inputs.single else rows


def detokenize(value: object, tokenizer: Tokenizer | None) -> str | list[str]:
    """The text of a list of ids, or the texts of a list of such lists."""
    if tokenizer is None:
        raise TypeError(
            "`detokenize` needs a tokenizer, and this model has none. "
            "Received: tokenizer=None"
        )
    items = to_python(value)
    is_batch = isinstance(items, list) and any(isinstance(row, list) for row in items)
    rows = items if is_batch else [items]
    texts = tokenizer.decode([list(checks.token_ids("ids", row)) for row in rows])
    return texts if is_batch else texts[0]

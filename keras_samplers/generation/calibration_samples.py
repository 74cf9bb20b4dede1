"""The sequences from which an int4 export learns its rounding."""

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Callable

import numpy as np
from keras import ops

from keras_samplers.arguments.checks import complaint
from keras_samplers.datatypes.result import Result
from keras_samplers.generation import source_layout
from keras_samplers.litert.export.options import ExportOptions
from keras_samplers.models.pipeline import Pipeline
from keras_samplers.samplers.greedy_sampler import GreedySampler
from keras_samplers.samplers.random_sampler import RandomSampler
from keras_samplers.text import generate_inputs, lengths, prompt_checks
from keras_samplers.text.common_prefix import common_prefix_length
from keras_samplers.text.generate_inputs import Inputs
from keras_samplers.text.prompt_batch import PromptBatch

_OWN_TOKENS = 6144
_MOST_OWN_SAMPLES = 384
_SAMPLE_LENGTH = 128
_UNCACHED_SAMPLE_LENGTH = 64  # Such a model reads all the text again for each token.
_ROWS_AT_A_TIME = 16


def collect(
    pipeline: Pipeline, decode: Callable[..., Result], options: ExportOptions
) -> list[PromptBatch]:
    """The sequences with any sources, in batches that have no padding.

    Args:
        pipeline: The model and its tokenizer.
        decode: `Generator.decode`.
        options: Its `calibration` is `None` only for a causal model.
    """
    # Where the context is unknown, only the file's length is sure to be within it.
    length = min(_SAMPLE_LENGTH, pipeline.adapter.context or options.max_length)
    if options.calibration is None:
        return _own_samples(pipeline, decode, length)
    inputs = _read(pipeline, options)
    if pipeline.adapter.seq2seq:
        return _with_answers(pipeline, decode, inputs, options.max_length)
    # The texts are joined, and cut into parts that each begin as a text does.
    opening = _opening_ids(pipeline)[: length - 1]
    step = length - len(opening)
    ids = inputs.prompts.token_ids[inputs.prompts.mask].tolist()
    if len(ids) < 2:
        expected = "at least two tokens"
        raise ValueError(complaint("calibration", expected, options.calibration))
    if ids[: len(opening)] == opening:
        ids = ids[len(opening) :]
    return _batches([opening + ids[i : i + step] for i in range(0, len(ids), step)])


def _read(pipeline: Pipeline, options: ExportOptions) -> Inputs:
    """Reads `calibration` as the inputs of `generate`, but of any length."""
    model = copy.copy(pipeline.adapter)
    model.context = None
    value = options.calibration
    # The file's tools are for conversations alone.
    is_chat = bool(generate_inputs.as_conversations(value))
    chat = options.chat if is_chat else dataclasses.replace(options.chat, tools=())
    buffer_length = lengths.buffer_length_rule(model, options.max_length, None)
    try:
        inputs = generate_inputs.read(
            value, model, pipeline.tokenizer, buffer_length, chat
        )
        prompt_checks.check_prompts(inputs.prompts, model, None, "sample")
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(
            f"`calibration` is read like `generate`'s inputs. {error}"
        ) from error
    if len(inputs.prompts) == 0 or inputs.prompts.fixed:
        expected = "texts, ids, conversations or sources, or False for plain rounding"
        raise ValueError(complaint("calibration", expected, value))
    return inputs


def _own_samples(
    pipeline: Pipeline, decode: Callable[..., Result], length: int
) -> list[PromptBatch]:
    """What the model writes after random first tokens (Liu et al. 2023, "LLM-QAT")."""
    model = pipeline.adapter
    if model.reads_whole_buffer:
        length = min(length, _UNCACHED_SAMPLE_LENGTH)
    count = min(_OWN_TOKENS // length, _MOST_OWN_SAMPLES)
    opening = _opening_ids(pipeline)[: length - 1]
    num_tokens = model.vocab_size - model.num_input_only_tokens
    first_ids = np.random.default_rng(0).integers(num_tokens, size=count)
    result = decode(
        [[*opening, token] for token in first_ids.tolist()],
        length,
        sampler=RandomSampler(),
        stop_token_ids=None,
        seed=0,
        batch_size=_OWN_TOKENS // _SAMPLE_LENGTH,
        verbose=False,
    )
    return _batches(_sequences(result))


def _opening_ids(pipeline: Pipeline) -> list[int]:
    """What begins every text, such as a start token. Some models fail without it."""
    if pipeline.tokenizer is not None:
        with contextlib.suppress(Exception):  # A user's tokenizer may lack these.
            first, second = pipeline.tokenizer.encode(["a", "1"]).rows()
            shared = first[: common_prefix_length(first[:-1], second[:-1])]
            special_ids = pipeline.tokenizer.special_tokens.values()
            return [token for token in shared if token in special_ids]
    return []


def _batches(rows: list[list[int]]) -> list[PromptBatch]:
    batches = []
    for _, group in itertools.groupby(sorted(rows, key=len), key=len):
        while batch := list(itertools.islice(group, _ROWS_AT_A_TIME)):
            batches.append(PromptBatch.from_rows(batch))
    return batches


def _with_answers(
    pipeline: Pipeline, decode: Callable[..., Result], inputs: Inputs, max_length: int
) -> list[PromptBatch]:
    """Each source, with the model's likeliest answer as its decoder's tokens."""
    model = pipeline.adapter
    result = decode(inputs, max_length, sampler=GreedySampler(), verbose=False)
    samples = []
    for row, ids in enumerate(_sequences(result)):
        prompt = inputs.prompts.take(np.array([row]))
        source = source_layout.lay_out(prompt, model.encoder_decoder, model.context)
        answer = PromptBatch.from_rows([ids])
        samples.append(dataclasses.replace(answer, model_inputs=source))
    return samples


def _sequences(result: Result) -> list[list[int]]:
    token_ids = ops.convert_to_numpy(result.token_ids)[:, 0]
    ends = ops.convert_to_numpy(result.lengths)[:, 0]
    return [ids[:end].tolist() for ids, end in zip(token_ids, ends, strict=True)]

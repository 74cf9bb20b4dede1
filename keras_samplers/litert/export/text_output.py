"""The outputs `text_bytes` and `text_lengths` of a file's signatures."""

import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_samplers import backend
from keras_samplers.constraints import Constraint
from keras_samplers.constraints.tool_calls import ToolCalls
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.datatypes.result import RUNNING
from keras_samplers.litert.export import detokenizer, spellings
from keras_samplers.litert.export.detokenizer import GraphDetokenizer, Sequences
from keras_samplers.litert.export.inputs import FileInputs, Tensors
from keras_samplers.models.pipeline import Pipeline
from keras_samplers.text.chat.options import THINKING_SWITCHES, ChatOptions
from keras_samplers.text.chat.prompt import ChatPrompt
from keras_samplers.text.common_prefix import common_prefix_length
from keras_samplers.text.tokenizer import Tokenizer

# The indices of a file's spellings. Each constraint has its own.
_CONTINUATION, _NEW_TURN, _FIRST_CONSTRAINT = range(3)

_CALL_ID = "a1b2c3d4e"  # Mistral's template demands nine letters and digits.
_CALL = {"id": _CALL_ID, "type": "function", "function": {"name": "f", "arguments": {}}}
_BEFORE_A_RESULT = [
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
]
# What a reply may follow: the earlier messages, and the last one without its content.
_ENDINGS: list[tuple[list[Any], dict[str, str]]] = [
    ([], {"role": "user"}),
    ([], {"role": "system"}),
    (_BEFORE_A_RESULT, {"role": "tool", "name": "f", "tool_call_id": _CALL_ID}),
]


class TextOutput:
    """Detokenizes the results of a file, as `load_litert` would.

    A reply in a chat does not continue its prompt's text, and shows the tags of its
    thought. A file sees only ids, so it knows such a prompt by its last tokens.

    Args:
        pipeline: It has the tokenizer.
        inputs: What the file takes.
        chat: The file's chat template and tools.
        constraints: Those of `inputs.token_tables`.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        inputs: FileInputs,
        chat: ChatOptions,
        constraints: Sequence[Constraint],
    ) -> None:
        tokenizer = pipeline.tokenizer
        if tokenizer is None:
            raise ValueError(
                "`text_output` needs a tokenizer, and this model has none. "
                "Received: text_output=True"
            )
        self._inputs = inputs
        self._is_for_tools = np.array(
            [isinstance(x, ToolCalls) for x in (None, *constraints)], "int32"
        )
        spelling, cleans_up = detokenizer.learn(tokenizer, inputs.vocab_size)
        self._turn_openings: set[tuple[int, ...]] = set()
        tags: dict[int, str] = {}
        if chat.template is not None and not inputs.seq2seq:
            self._turn_openings, tags = _new_turns(tokenizer, chat, inputs.vocab_size)
        all_spellings = [spelling, spelling.respelled(tags, begins_text=False)]
        for table in inputs.token_tables:
            vocabulary = pipeline.vocabularies.get(tokenizer, inputs.vocab_size)
            all_spellings.append(spellings.of_constraint(vocabulary, table))
        detokenize = GraphDetokenizer(all_spellings, cleans_up)
        # All signatures share one trace.
        self._detokenize = tf.function(detokenize, autograph=False)
        # The prompt's room is spare, for a character that it has begun and a last 0.
        self._width = inputs.length * detokenize.longest_token + 1

    def outputs(self, inputs: Tensors, result: Tensors) -> Tensors:
        """The two outputs, from a signature's inputs and its other outputs."""
        text = self._detokenize(self._sequences(inputs, result))
        shape = (self._inputs.batch_size or -1, result["lengths"].shape[1])
        padded = backend.pad_to_length(text.values, self._width, axis=1)
        return {
            "text_bytes": tf.reshape(padded, (*shape, self._width)),
            "text_lengths": tf.reshape(text.lengths, shape),
        }

    def _sequences(self, inputs: Tensors, result: Tensors) -> Sequences:
        """The B x N sequences of `result`, and how to read each."""
        file = self._inputs
        for_each_sequence = tf.zeros_like(result["lengths"])

        def column(by_prompt: Tensor) -> Tensor:
            return tf.reshape(by_prompt[:, None] + for_each_sequence, (-1, 1))

        token_ids = tf.reshape(result["token_ids"], (-1, file.length))
        starts = column(inputs["prompt_lengths"])
        constraint = tf.zeros_like(starts) + (0 if file.token_tables else -1)
        if file.chooses_constraint:
            last = len(file.token_tables) - 1
            constraint = tf.minimum(tf.maximum(column(inputs["constraint"]), -1), last)
        is_free = constraint < 0
        is_new_turn = self._is_new_turn(token_ids, starts)
        has_tools = tf.gather(self._is_for_tools, constraint + 1) > 0
        free_spelling = tf.where(is_new_turn, _NEW_TURN, _CONTINUATION)
        return Sequences(
            token_ids,
            starts,
            ends=tf.reshape(result["lengths"], (-1, 1)),
            may_go_on=tf.equal(tf.reshape(result["finish_reasons"], (-1, 1)), RUNNING),
            spelling=tf.where(is_free, free_spelling, _FIRST_CONSTRAINT + constraint),
            follows_prompt=is_free & ~is_new_turn & (file.encoder_decoder is None),
            has_begun=~is_free & ~(has_tools & is_new_turn) & (not file.seq2seq),
            is_cleaned_up=is_free,
        )

    def _is_new_turn(self, token_ids: Tensor, starts: Tensor) -> Tensor:
        """bool `[R, 1]`: whether the prompt ends as the template opens a reply."""
        is_new_turn = tf.zeros_like(starts, tf.bool)
        for opening in sorted(self._turn_openings):
            columns = starts + np.arange(-len(opening), 0, dtype="int32")
            in_buffer = tf.minimum(tf.maximum(columns, 0), self._inputs.length - 1)
            last_ids = backend.gather_each(token_ids, in_buffer)
            matches = tf.equal(last_ids, opening) & (columns >= 0)
            is_new_turn |= tf.reduce_all(matches, axis=1, keepdims=True)
        return is_new_turn


def _new_turns(
    tokenizer: Tokenizer, chat: ChatOptions, vocab_size: int
) -> tuple[set[tuple[int, ...]], dict[int, str]]:
    """The ids with which the template may open a reply, and the tags that one shows."""
    openings = set()
    tags = {}
    for variables, (earlier, last) in itertools.product(THINKING_SWITCHES, _ENDINGS):
        options = dataclasses.replace(chat, variables=variables)
        # A template may refuse such a conversation, or leave out a part of it.
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            prompts = [
                ChatPrompt([*earlier, last | {"content": text}], tokenizer, options)
                for text in ("Hello", "12?")
            ]
            first, second = (prompt.token_ids()[::-1] for prompt in prompts)
            openings.add(tuple(first[: common_prefix_length(first, second)][::-1]))
            shown = prompts[0].expected_reply().shown_tokens
            tags = {
                i: shown.unmark(x) for i, x in shown.marks.items() if i < vocab_size
            }
    return openings - {()}, tags

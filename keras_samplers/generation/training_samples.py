"""Makes training samples from text, which is tokenized as `generate` tokenizes it."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
from keras import ops, tree

from keras_samplers.arguments.checks import complaint
from keras_samplers.datatypes.aliases import Tree
from keras_samplers.decoding.buckets import bucket
from keras_samplers.generation import source_layout
from keras_samplers.generation.training_data import TextData
from keras_samplers.models import model_io
from keras_samplers.models.keras_hub.classes import is_hub
from keras_samplers.models.keras_hub.preprocessors import CausalPreprocessor
from keras_samplers.text.chat.training_replies import encode_whole, encode_with_replies
from keras_samplers.text.generate_inputs import read_sources
from keras_samplers.text.model_facts import ModelFacts
from keras_samplers.text.pair_encoding import after_texts
from keras_samplers.text.prompt_batch import PromptBatch, resize
from keras_samplers.text.prompt_checks import check_prompts
from keras_samplers.text.tokenizer import Tokenizer


class Samples(NamedTuple):
    """The `x`, `y` and `sample_weight` that Keras gets.

    Attributes:
        inputs: The ids `[rows, length]`, packed as the model takes them.
        targets: The next token at each position.
        weights: float32, 0 where the target is padding or is not trained on.
    """

    inputs: Tree
    targets: np.ndarray
    weights: np.ndarray


@dataclasses.dataclass(frozen=True)
class SampleMaker:
    """Tokenizes `TextData`, and lays it out for a model.

    Attributes:
        model: The Keras model, or an ensemble's first.
        facts: Its context, and the keys of its input dict.
        tokenizer: Its tokenizer.
        chat_template: The Jinja source that renders conversations.
    """

    model: keras.Model
    facts: ModelFacts
    tokenizer: Tokenizer
    chat_template: str | None

    def samples(self, data: TextData, assistant_only_loss: bool = False) -> Samples:
        """Makes next-token samples.

        A text that is longer than the context becomes several rows. A prompt with its
        completion is refused instead, since a cut would part the two.
        """
        if self._uses_preprocessor(data):
            inputs, targets, weights = self._preprocess(data)
            return Samples(inputs, targets, _weighted(weights, data))
        batch, is_target = self._tokenize(data, assistant_only_loss)
        if data.completions is not None or assistant_only_loss:
            check_prompts(batch, self.facts, None, "example")
        return self._lay_out(batch, _weighted(is_target, data))

    def inputs(self, data: TextData) -> Tree:
        """The model's inputs alone, which here keep each text's last token."""
        if self._uses_preprocessor(data):
            return self._preprocess(data)[0]
        batch, _ = self._tokenize(data, assistant_only_loss=False)
        check_prompts(batch, self.facts, None, "text")
        length = batch.mask.shape[1] + 1  # `_lay_out` leaves out the last position.
        ids = resize(batch.token_ids, length)
        batch = PromptBatch(ids, resize(batch.mask, length), batch.model_inputs)
        return self._lay_out(batch, batch.mask).inputs

    def preprocessor_for(self, x: object) -> Callable[[Tree], Tree]:
        """KerasHub's function from `x` to samples. Raises if the model has none."""
        if getattr(self.model, "preprocessor", None) is None:
            expected = "texts or conversations, since the model has no preprocessor"
            raise ValueError(complaint("x", expected, x))
        return self.model.preprocess_samples

    def _uses_preprocessor(self, data: TextData) -> bool:
        """Whether KerasHub makes the samples: for images, audio or a preset's text."""
        if isinstance(data.inputs, dict):
            return True
        is_plain_text = data.completions is None and not data.are_conversations
        is_preset = isinstance(self.tokenizer, CausalPreprocessor)
        return is_preset and (is_plain_text or self.facts.seq2seq)

    def _preprocess(self, data: TextData) -> tuple[Tree, ...]:
        features = data.inputs
        if data.completions is not None:
            features = {"encoder_text": data.inputs, "decoder_text": data.completions}
        samples = self.preprocessor_for(features)(features)
        return tree.map_structure(ops.convert_to_numpy, samples)

    def _tokenize(
        self, data: TextData, assistant_only_loss: bool
    ) -> tuple[PromptBatch, np.ndarray]:
        """Returns the whole sequences, and a mask of the tokens that are trained on."""
        if data.are_conversations:
            if data.completions is not None or assistant_only_loss:
                return self._tokenize_replies(data)
            rows = [
                encode_whole(messages, self.tokenizer, self.chat_template)
                for messages in data.inputs
            ]
            batch = PromptBatch.from_rows(rows)
            return batch, batch.mask
        prompts = self._prompts(data.inputs)
        if data.completions is None:
            return prompts, prompts.mask
        if self.facts.seq2seq:
            if not prompts.model_inputs:
                expected = "None, to train a seq2seq model on text with its own"
                raise ValueError(
                    complaint("tokenizer", expected, self.tokenizer.wrapped)
                )
            targets = self.tokenizer.encode_targets(data.completions, prompts.rows())
            pairs = list(zip(prompts.rows(), targets, strict=True))
        else:
            splits = after_texts(data.inputs, data.completions, self.tokenizer)
            pairs = [(split.prompt, split.continuation) for split in splits]
        batch = PromptBatch.from_rows(
            [prompt + self._ended(completion) for prompt, completion in pairs]
        )
        starts = np.array([len(prompt) for prompt, _ in pairs])
        is_completion = np.arange(batch.mask.shape[1]) >= starts[:, None]
        batch = dataclasses.replace(batch, model_inputs=prompts.model_inputs)
        return batch, batch.mask & is_completion

    def _prompts(self, inputs: list[str] | PromptBatch) -> PromptBatch:
        if isinstance(inputs, PromptBatch):
            return inputs
        if (spec := self.facts.encoder_decoder) is not None:
            return read_sources(inputs, spec, self.tokenizer).prompts
        return self.tokenizer.encode(inputs)

    def _ended(self, ids: list[int]) -> list[int]:
        """`ids` with the end token, unless they have one or the tokenizer has none."""
        stop_ids = self.tokenizer.stop_ids
        if ids and ids[-1] in stop_ids:
            return ids
        eos_text = self.tokenizer.named_tokens.get("eos_token", "")
        eos_id = self.tokenizer.special_tokens.get(eos_text)
        return ids + ([eos_id] if eos_id in stop_ids else stop_ids[:1])

    def _tokenize_replies(self, data: TextData) -> tuple[PromptBatch, np.ndarray]:
        rows = []
        reply_masks = []
        for i, messages in enumerate(data.inputs):
            added = [] if data.completions is None else data.completions[i]
            ids, is_reply = encode_with_replies(
                messages + added,
                self.tokenizer,
                self.chat_template,
                first_message=len(messages) if added else 0,
            )
            if not is_reply.any():
                name = "y" if added else "assistant_only_loss"
                raise ValueError(
                    f'`{name}` needs a message with the role "assistant" in each '
                    f"conversation. Received: conversation {i} has no reply"
                )
            rows.append(ids)
            reply_masks.append(is_reply)
        batch = PromptBatch.from_rows(rows)
        length = batch.mask.shape[1]
        return batch, np.stack([resize(mask, length) for mask in reply_masks])

    def _lay_out(self, batch: PromptBatch, token_weights: np.ndarray) -> Samples:
        """Shifts the sequences by one, and cuts or pads them to rows of one length."""
        from_hub = is_hub(self.model, "CausalLM")
        num_positions = max(batch.mask.shape[1] - 1, 1)
        spec = self.facts.encoder_decoder
        if spec is not None and spec.target_length:
            row_length = spec.target_length
        elif from_hub or spec:  # Use few lengths, since each may need a compilation.
            row_length = bucket(num_positions, self.facts.context)
        else:  # A user's own model may take no length other than its context.
            row_length = self.facts.context or num_positions
        rows_per_text = math.ceil(num_positions / row_length)

        def as_rows(array: np.ndarray) -> np.ndarray:
            return resize(array, rows_per_text * row_length).reshape(-1, row_length)

        # Splitting leaves rows of only padding after the shorter texts.
        has_target = as_rows(batch.mask[:, 1:]).any(axis=1)
        used_rows = has_target if rows_per_text > 1 else slice(None)
        ids = as_rows(batch.token_ids[:, :-1])[used_rows]
        mask = as_rows(batch.mask[:, :-1])[used_rows]
        ids_key, mask_key = self.facts.buffer_keys
        if spec is not None:
            sources = source_layout.lay_out_for_training(batch, spec)
            inputs = sources | {ids_key: ids, mask_key: mask}
        elif from_hub:
            features = batch.model_inputs | {ids_key: ids, mask_key: mask}
            inputs = {name: array.astype("int32") for name, array in features.items()}
        else:
            inputs = model_io.pack_inputs(self.model, ids, mask)
        return Samples(
            tuple(inputs) if isinstance(inputs, list) else inputs,  # For `tf.data`.
            as_rows(batch.token_ids[:, 1:])[used_rows],
            as_rows(token_weights[:, 1:])[used_rows],
        )


def _weighted(token_weights: np.ndarray, data: TextData) -> np.ndarray:
    """Multiplies each row by its example's `sample_weight`."""
    weights = token_weights.astype("float32")
    return weights if data.weights is None else weights * data.weights[:, None]

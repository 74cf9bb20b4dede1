"""`Generator`: a language model together with its sampler."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_samplers import backend
from keras_samplers.arguments.checks import complaint
from keras_samplers.calls import outputs
from keras_samplers.calls.prompt_cache import PromptCache
from keras_samplers.calls.streams import AsyncStream, Stream
from keras_samplers.constraints import Constraint
from keras_samplers.datatypes.result import Result, map_fields
from keras_samplers.generation import scoring, windows
from keras_samplers.generation.base_generator import BaseGenerator
from keras_samplers.generation.request import Request
from keras_samplers.generation.scheduler import Scheduler
from keras_samplers.models.adapters.ensemble import Ensemble, check_same_tokens
from keras_samplers.models.checkpoints import loading
from keras_samplers.speech.transcription import Transcriber
from keras_samplers.text import tokenize_methods
from keras_samplers.text.chat.options import ChatOptions


@keras.saving.register_keras_serializable(package="keras_samplers")
class Generator(BaseGenerator):
    """A Keras model that generates text with a language model.

    Args:
        model: A KerasHub causal or seq2seq task, an `EncoderDecoder`, or any Keras
            model from token ids `[batch, length]` to logits `[batch, length,
            vocabulary]`. Generating leaves it as it is; `fit` trains it.
        tokenizer: For text in and out, where `model` has no preprocessor: a KerasHub
            tokenizer, a `TextVectorization` layer, or an object with `encode` and
            `decode`.
        **kwargs: The keywords of `keras.Model`, such as `name`.

    Example:

    >>> # A fake model, whose likeliest token is the last one plus 1.
    >>> table = keras.layers.Embedding(8, 8, weights=[np.eye(8, k=1)])
    >>> generator = ks.Generator(keras.Sequential([table]))
    >>> generator.compile(sampler="greedy")
    >>> generator.generate([[1], [3, 4]], max_new_tokens=3)
    [[1, 2, 3, 4], [3, 4, 5, 6, 7]]
    """

    @classmethod
    def from_preset(cls, name: str | os.PathLike[str], **kwargs: Any) -> Self:
        """Loads a pretrained model with KerasHub, which the `hub` extra installs.

        A Hugging Face checkpoint brings its own tokenizer, end tokens, context,
        generation config and chat template, and answers as it does in Transformers.

        Args:
            name: `"hf://owner/model"`, the name of a KerasHub preset, or a folder.
            **kwargs: For KerasHub's `from_preset`, such as `dtype`.
        """
        return cls(loading.load_preset(name, **kwargs))

    @classmethod
    def ensemble(
        cls, models: Sequence[Any], weights: Sequence[float] | None = None
    ) -> Self:
        """A generator that draws from the weighted mean of several models.

        Args:
            models: Generators, or models that one could wrap. They must share a
                vocabulary. The first one's tokenizer is used.
            weights: A number of at least 0 for each. By default they are equal.
        """
        if not isinstance(models, list | tuple):
            raise TypeError(complaint("models", "a list of models", models))
        if not models:
            raise ValueError(complaint("models", "at least one model", models))
        members = [x if isinstance(x, Generator) else Generator(x) for x in models]
        check_same_tokens(
            [member._text_tokenizer() for member in members],
            "The members of an ensemble",
        )
        model = Ensemble([member.model for member in members], weights)
        generator = cls(model, members[0].tokenizer)
        generator.chat_template = members[0].chat_template
        generator._pipeline()  # Checks that the members fit together.
        return generator

    def generate(
        self,
        inputs: Any,
        max_length: int | None = None,
        *,
        max_new_tokens: Any = None,
        stop_token_ids: Any = "auto",
        stop_strings: str | Sequence[str] | None = None,
        seed: Any = None,
        strip_prompt: bool = False,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sampler: Any = None,
        cache: PromptCache | None = None,
        constraint: Constraint | Sequence[Constraint | None] | None = None,
        details: bool = False,
        tools: Sequence[Any] | None = None,
        tool_choice: Any = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        continue_final_message: bool | None = None,
    ) -> Any:
        """Continues each prompt. Text gives text, ids give ids, and a dict a dict.

        Args:
            inputs: A text, a list of token ids, a conversation, a list of one of these,
                one of KerasHub's input dicts, or a `tf.data.Dataset`. Ids are used as
                given. A conversation is a list of dicts with a `role` and a `content`,
                and its answer is the reply alone. An `EncoderDecoder` takes its source,
                which may also be an array of floats, or a batch of sources.
            max_length: The most tokens in a sequence, prompt included.
            max_new_tokens: The most tokens to generate: an integer, or one for each
                prompt. The tighter limit wins. With neither, 256 within the model's
                context, or as many as fit the buffer of an input dict.
            stop_token_ids: Ids that end a sequence, or `None`. `"auto"` takes the
                tokens with which the model ends a text or a turn.
            stop_strings: Texts that end a sequence when it generates one. The text
                that is returned ends before it.
            seed: An integer, or one for each prompt. It leaves the sampler's own seed
                state alone.
            strip_prompt: Whether to return only what was generated.
            batch_size: The most prompts to run at once. It changes only rounding.
            verbose: Whether to show a progress bar. `"auto"` shows one if there are
                several batches.
            sampler: For this call only: anything that `compile` takes, or a list with
                one for each prompt. A sampler that differs only in its numbers reuses
                the compiled program.
            cache: A `PromptCache`. It keeps the last call's keys and values, so that a
                prompt that begins in the same way is not read again.
            constraint: A `Constraint` that the generated text must follow, or a list
                with one, or `None`, for each prompt.
            details: Whether to return an `Answer` in the place of each text or list of
                ids, with its tokens, log-probabilities and finish reason. In a
                conversation it also has the thought and the tool calls.
            tools: What the model may call in a conversation: dicts as in Transformers,
                or functions with annotations. Each call meets its tool's schema.
            tool_choice: `"auto"`, which is the default; `"required"` for at least one
                call; a tool's name for one call of it; or `"none"`.
            chat_template_kwargs: More variables for the chat template, such as
                `{"enable_thinking": False}`.
            continue_final_message: By default a conversation that ends with the
                assistant's text is continued, and the answer is what is added. `False`
                starts a new turn.

        Returns:
            A sequence for each prompt, or with `num_return_sequences` above 1 a list
            of them.
        """
        request = Request.read(
            self._pipeline_for(inputs),
            inputs,
            max_length=max_length,
            max_new_tokens=max_new_tokens,
            stop_token_ids=stop_token_ids,
            stop_strings=stop_strings,
            seed=seed,
            strip_prompt=strip_prompt,
            batch_size=batch_size,
            verbose=verbose,
            sampler=sampler,
            cache=cache,
            constraint=constraint,
            details=details,
            tools=tools,
            tool_choice=tool_choice,
            chat_template_kwargs=chat_template_kwargs,
            continue_final_message=continue_final_message,
        )
        result = Scheduler(request, with_log_probs=bool(request.details)).run()
        return outputs.for_generate(request, result)

    def decode(
        self,
        inputs: Any,
        max_length: int | None = None,
        *,
        max_new_tokens: Any = None,
        stop_token_ids: Any = "auto",
        stop_strings: str | Sequence[str] | None = None,
        seed: Any = None,
        strip_prompt: bool = False,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sampler: Any = None,
        cache: PromptCache | None = None,
        constraint: Constraint | Sequence[Constraint | None] | None = None,
        top_log_probs: int | None = None,
        tools: Sequence[Any] | None = None,
        tool_choice: Any = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        continue_final_message: bool | None = None,
    ) -> Result:
        """As `generate`, but returns ids, lengths, scores and finish reasons.

        The result always has a batch axis. With `strip_prompt`, each sequence starts
        at its first generated token, and `lengths` counts from there. With
        `top_log_probs=n` it also lists the model's n likeliest tokens at each step.
        """
        request = Request.read(
            self._pipeline_for(inputs),
            inputs,
            max_length=max_length,
            max_new_tokens=max_new_tokens,
            stop_token_ids=stop_token_ids,
            stop_strings=stop_strings,
            seed=seed,
            strip_prompt=strip_prompt,
            batch_size=batch_size,
            verbose=verbose,
            sampler=sampler,
            cache=cache,
            constraint=constraint,
            top_log_probs=top_log_probs,
            tools=tools,
            tool_choice=tool_choice,
            chat_template_kwargs=chat_template_kwargs,
            continue_final_message=continue_final_message,
        )
        request.require_equal_sequence_counts("`decode`")
        result = Scheduler(request, with_log_probs=True).run()
        return map_fields(ops.convert_to_tensor, outputs.for_decode(request, result))

    def stream(
        self,
        inputs: Any,
        max_length: int | None = None,
        *,
        max_new_tokens: Any = None,
        stop_token_ids: Any = "auto",
        stop_strings: str | Sequence[str] | None = None,
        seed: Any = None,
        strip_prompt: bool = False,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sampler: Any = None,
        cache: PromptCache | None = None,
        constraint: Constraint | Sequence[Constraint | None] | None = None,
        details: bool = False,
        tools: Sequence[Any] | None = None,
        tool_choice: Any = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        continue_final_message: bool | None = None,
    ) -> Stream:
        """As `generate`, but yields the answer in pieces, as it is generated.

        The pieces of a sequence, texts or lists of ids, join to what `generate`
        returns. For several sequences each item is a list with a piece, maybe empty,
        for each. With `details`, each piece is an `Answer` with what is new. Beam
        search yields once, at its end. There is no progress bar. The arguments are
        checked at once, and nothing is generated before you iterate. Any thread may
        `close` the stream.

        Example:

        >>> table = keras.layers.Embedding(8, 8, weights=[np.eye(8, k=1)])  # A fake.
        >>> generator = ks.Generator(keras.Sequential([table]))
        >>> generator.compile(sampler="greedy")
        >>> list(generator.stream([1], max_new_tokens=3, strip_prompt=True))
        [[2], [3], [4]]
        """
        request = Request.read(
            self._pipeline_for(inputs),
            inputs,
            max_length=max_length,
            max_new_tokens=max_new_tokens,
            stop_token_ids=stop_token_ids,
            stop_strings=stop_strings,
            seed=seed,
            strip_prompt=strip_prompt,
            batch_size=batch_size,
            verbose=verbose,
            sampler=sampler,
            cache=cache,
            constraint=constraint,
            details=details,
            tools=tools,
            tool_choice=tool_choice,
            chat_template_kwargs=chat_template_kwargs,
            continue_final_message=continue_final_message,
        )
        if request.inputs.form == "dict":
            raise TypeError(
                "`stream` takes text or lists of ids. Received: inputs=a dict of arrays"
            )
        scheduler = Scheduler(request, with_log_probs=bool(request.details))
        return Stream(request, scheduler.stream())

    def astream(
        self, inputs: Any, max_length: int | None = None, **options: Any
    ) -> AsyncStream:
        """As `stream`, with the same arguments, for `async for`.

        All the work is done in another thread, so the arguments are checked when you
        await the first piece. Cancelling the task that reads it stops the generation.

        Example:

        >>> import asyncio
        >>> table = keras.layers.Embedding(8, 8, weights=[np.eye(8, k=1)])  # A fake.
        >>> generator = ks.Generator(keras.Sequential([table]))
        >>> async def main():
        ...     stream = generator.astream([1], max_new_tokens=2, sampler="greedy")
        ...     return [piece async for piece in stream]
        >>> asyncio.run(main())
        [[1, 2], [3]]
        """
        return AsyncStream(
            functools.partial(self.stream, inputs, max_length, **options)
        )

    def score(
        self,
        prompts: Any,
        continuations: Any,
        *,
        batch_size: int | None = None,
        per_token: bool = False,
        tools: Sequence[Any] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        continue_final_message: bool | None = None,
    ) -> Any:
        """The model's log-probability of each continuation after its prompt.

        A text is tokenized as the model would write it after the prompt. Whitespace at
        the prompt's end moves into the continuation. For a seq2seq model a continuation
        is a whole target, and its text gets the end token.

        Args:
            prompts: As the `inputs` of `generate`.
            continuations: A text, a list of token ids, or a list of one of these. A
                single prompt, or a single continuation, goes with each of the other.
            batch_size: The most pairs to run at once. It changes only rounding.
            per_token: Whether to give each token's log-probability, and not their sum.
            tools: As for `generate`.
            chat_template_kwargs: As for `generate`.
            continue_final_message: As for `generate`.

        Returns:
            A float32 array with a sum for each pair, or with `per_token` a list of
            arrays. For a single pair, its sum or its array.

        Example:

        >>> table = keras.layers.Embedding(2, 2, weights=[np.log([[1, 3], [1, 1]])])
        >>> generator = ks.Generator(keras.Sequential([table]))  # A fake model.
        >>> np.exp(generator.score([0], continuations=[[0], [1], [1, 1]])).round(3)
        array([0.25 , 0.75 , 0.375], dtype=float32)
        """
        chat = ChatOptions.read(
            self.chat_template, tools, chat_template_kwargs, continue_final_message
        )
        return scoring.score(
            self._pipeline_for(prompts),
            prompts,
            continuations,
            batch_size,
            per_token,
            chat,
        )

    def transcribe(
        self,
        audio: Any,
        *,
        sampling_rate: float | None = None,
        language: str | None = None,
        task: str = "transcribe",
        sampler: Any = None,
        prompt: str | None = None,
    ) -> Any:
        """Turns speech of any length into text with times. The model must be Whisper.

        Args:
            audio: The path of an audio file, its samples, or a list of these.
            sampling_rate: That of the samples, by default 16,000. A file has its own.
            language: The spoken language's code or English name, such as `"de"`. By
                default it is detected in the first 30 seconds.
            task: `"transcribe"`, or `"translate"` for English text.
            sampler: For this call only: anything that `compile` takes.
            prompt: A text that seems to come before the speech. It can show the model
                how to spell names.

        Returns:
            A `Transcript`, or a list with one for each recording.
        """
        decoder = windows.window_decoder(self._pipeline(), sampler)
        transcriber = Transcriber(decoder, language, task, prompt)
        return transcriber.transcribe(audio, sampling_rate)

    def tokenize(
        self,
        inputs: Any,
        *,
        tools: Sequence[Any] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        continue_final_message: bool | None = None,
    ) -> Any:
        """The ids of a prompt, or of each in a list, as `generate` would read them.

        For a seq2seq model these are the encoder's.
        """
        chat = ChatOptions.read(
            self.chat_template, tools, chat_template_kwargs, continue_final_message
        )
        return tokenize_methods.tokenize(
            inputs,
            self._pipeline_for(inputs).adapter,
            self._text_tokenizer(),
            chat,
        )

    def detokenize(self, ids: Any) -> Any:
        """The text of a list of ids, or of each in a list, without special tokens."""
        return tokenize_methods.detokenize(ids, self._text_tokenizer())

    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str = "tf_saved_model",
        *,
        max_length: int,
        batch_size: int | None = None,
        stop_token_ids: Any = "auto",
        quantize: str | None = None,
        runtime_settings: bool = False,
        constraint: Constraint | Sequence[Constraint] | None = None,
        target: str | None = None,
        verbose: bool = True,
        source_shape: Sequence[int] | None = None,
        tools: Sequence[Any] | None = None,
        tool_choice: Any = None,
        text_output: bool = False,
        prompt_cache: bool = False,
        calibration: Any = None,
    ) -> None:
        """Writes the model, its cache, the sampler and the stops to one file.

        The file's signature `generate` takes int32 `token_ids` `[batch, max_length]`,
        `prompt_lengths` `[batch]` and `seed` `[batch]`, and returns the fields of a
        `Result`. `prefill` and `step` do the same a token at a time. The file is run
        beside the live model before it replaces anything at `filepath`.

        Args:
            filepath: A folder for a SavedModel, or a file for LiteRT.
            format: `"tf_saved_model"`, or `"litert"` for TFLite with builtin ops only.
            max_length: The length of the file's buffers, prompt included.
            batch_size: The rows that the file takes. By default, any number.
            stop_token_ids: As for `generate`.
            quantize: `"int8"` or `"int4"`, the bits of a LiteRT file's weights.
            runtime_settings: Whether `generate` and `prefill` also take the limit, the
                temperature, the cuts and the penalties, with a value for each row.
            constraint: A constraint that all text follows, or a list of them. With a
                list, the file's input `constraint` picks one for each row; -1 is none.
            target: `"web"` makes a LiteRT file that LiteRT.js can run. Its batch is
                fixed, by default at 1.
            verbose: Whether to say on standard error how far the export is.
            source_shape: For an `EncoderDecoder`, the shape of one source, without a
                batch axis. It fixes the sizes that the model leaves open. Floats must
                have this shape, and ids may be fewer.
            tools: As for `generate`. The file holds them and the constraints on their
                calls. In a LiteRT file, the input `constraint` picks among those.
            tool_choice: The one value, or a list of the values, that the file is to
                take for it. The first is the default. `None` builds all of them in. A
                SavedModel takes one, by default `"auto"`.
            text_output: Whether each signature also gives the generated text as UTF-8,
                in `text_bytes` and `text_lengths`.
            prompt_cache: Whether to add the signature `extend`. It is a `prefill` that
                also takes an earlier state, and reads only the tokens that are new.
            calibration: Texts, conversations or sources, from which `"int4"` learns its
                rounding. By default, a causal model's own samples. `False` rounds each
                weight to its nearest value, which is quicker and less exact.
        """
        if backend.NAME != "tensorflow":
            raise RuntimeError(
                "`export` needs the TensorFlow backend: `save` this model, and load "
                f"it with KERAS_BACKEND=tensorflow. Received: backend={backend.NAME!r}"
            )
        from keras_samplers.generation import calibration_samples
        from keras_samplers.litert.export import exporter
        from keras_samplers.litert.export.options import ExportOptions

        options = ExportOptions(
            format=format,
            max_length=max_length,
            batch_size=batch_size,
            stop_token_ids=stop_token_ids,
            quantize=quantize,
            runtime_settings=runtime_settings,
            constraint=constraint,
            target=target,
            verbose=verbose,
            source_shape=source_shape,
            chat=ChatOptions.read(self.chat_template, tools),
            tool_choice=tool_choice,
            text_output=text_output,
            prompt_cache=prompt_cache,
            calibration=calibration,
        )
        pipeline = self._pipeline()
        samples = functools.partial(
            calibration_samples.collect, pipeline, self.decode, options
        )
        exporter.export(pipeline, self._decoding.draft, filepath, options, samples)

"""`load_litert`: an exported file, with the text methods of a `Generator`."""

import copy
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_samplers.arguments import checks, host_arrays
from keras_samplers.arguments.checks import complaint
from keras_samplers.calls import details as details_argument
from keras_samplers.calls import outputs, results, tool_use
from keras_samplers.calls.call import Call, resolve_limits, resolve_stop_strings
from keras_samplers.calls.results import PartialResult
from keras_samplers.calls.streams import AsyncStream, Stream
from keras_samplers.datatypes.result import Result
from keras_samplers.datatypes.table_layout import TokenTable
from keras_samplers.litert.runtime import (
    choices,
    loop,
    reading,
    stored_spec,
    tokenizer,
    versions,
)
from keras_samplers.litert.runtime.cached_state import CachedState
from keras_samplers.litert.runtime.file_tools import FileTools
from keras_samplers.litert.runtime.runtimes import (
    Arrays,
    CompiledModelRuntime,
    InterpreterRuntime,
    Runtime,
)
from keras_samplers.litert.runtime.settings import RUNTIME_SETTINGS
from keras_samplers.speech.transcription import Transcriber, WindowDecoder
from keras_samplers.text import generate_inputs, lengths, tokenize_methods
from keras_samplers.text.chat.options import ChatOptions
from keras_samplers.text.model_facts import ModelFacts
from keras_samplers.text.prompt_constraint import PromptConstraint
from keras_samplers.text.stop_strings import StopAutomaton
from keras_samplers.text.vocabulary_cache import VocabularyCache

_DEFAULT_ROWS = 8  # In a batch, beams included.


def load_litert(path: str | os.PathLike[str]) -> "FileGenerator":
    """Opens a file that `Generator.export` wrote with `format="litert"`.

    It needs the LiteRT runtime, and imports neither TensorFlow nor Keras.

    Returns:
        An object with `generate`, `decode`, `stream`, `astream`, `transcribe`,
        `tokenize`, `detokenize` and `chat_template`, as a `Generator` has. They use the
        file's own tokenizer.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(complaint("path", "a path", path))
    return FileGenerator(Path(path).expanduser())


class FileGenerator:
    """Generates with an exported file.

    Attributes:
        chat_template: As in `Generator`.
        settings: The default of each setting that the file takes at run time.
        num_return_sequences: How many sequences it gives for each prompt.
        tools: The tools that it was exported with, as dicts.
    """

    def __init__(self, path: Path) -> None:
        manifest = reading.read_manifest(path)
        self._manifest = manifest
        self._facts = ModelFacts()
        self._facts.vocab_size = manifest.vocab_size
        self._facts.seq2seq = manifest.seq2seq
        self._facts.context = manifest.max_length
        self._facts.context_name = "the file's `max_length`"
        self._facts.encoder_decoder = stored_spec.from_stored(manifest.encoder_decoder)
        reads_sources = manifest.seq2seq and manifest.encoder_decoder is None
        self._tokenizer = tokenizer.from_stored(manifest.tokenizer, reads_sources)
        # Files without a manifest give wrong outputs under `CompiledModel`.
        compiled = manifest.state and versions.installed() >= versions.COMPILED_MODEL
        runtime_class = CompiledModelRuntime if compiled else InterpreterRuntime
        try:
            self._runtime: Runtime = runtime_class(path)
        except (RuntimeError, ValueError) as error:
            raise ValueError(
                "Cannot load the file: it is cut short or damaged, or too new. "
                f"Received: path='{path}'"
            ) from error
        self._vocabularies = VocabularyCache()
        seed = manifest.sampler.get("seed")
        self._seeds = np.random.default_rng(seed and seed % 2**64)
        self.chat_template = manifest.chat_template
        self.settings = dict(manifest.settings)
        self.num_return_sequences = manifest.num_return_sequences
        self._tools = FileTools(manifest)

    @property
    def tools(self) -> list[dict[str, Any]]:
        return copy.deepcopy([tool["definition"] for tool in self._manifest.tools])

    def generate(
        self,
        inputs: Any,
        max_length: int | None = None,
        *,
        details: bool = False,
        **options: Any,
    ) -> Any:
        """Continues a text, ids or a conversation, or each in a list.

        Args:
            inputs: As for `Generator.generate`.
            max_length: The most tokens in a sequence, within the file's own limit.
            details: Whether to return an `Answer` in the place of each text or list of
                ids.
            **options: `max_new_tokens`, `stop_strings`, `seed`, `strip_prompt`,
                `batch_size` and `cache`, as for `Generator.generate`. `constraint`: one
                that the file holds, or its number. For a file with runtime settings:
                any of them, such as `temperature=0.7`, or a `sampler` that they can
                express. The last three may be a list, with one for each prompt. A
                conversation also takes `tool_choice`, `chat_template_kwargs`,
                `continue_final_message`, and `tools`: those that the file was exported
                with, which is the default, or `[]`.
        """
        call, steps = self._start(inputs, max_length, details, **options)
        return outputs.for_generate(call, _final_result(call, steps))

    def decode(
        self, inputs: Any, max_length: int | None = None, **options: Any
    ) -> Result:
        """As `generate`, but returns a `Result` of NumPy arrays."""
        call, steps = self._start(inputs, max_length, False, **options)
        return outputs.for_decode(call, _final_result(call, steps))

    def stream(
        self,
        inputs: Any,
        max_length: int | None = None,
        *,
        details: bool = False,
        **options: Any,
    ) -> Stream:
        """As `generate`, but yields the answer in pieces, as it is generated."""
        return Stream(*self._start(inputs, max_length, details, **options))

    def astream(
        self, inputs: Any, max_length: int | None = None, **options: Any
    ) -> AsyncStream:
        """As `stream`, for `async for`. See `Generator.astream`."""

        def open_stream() -> Stream:
            in_background = copy.copy(self)
            in_background._runtime = self._runtime.for_background()
            return in_background.stream(inputs, max_length, **options)

        return AsyncStream(open_stream)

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
        """As `Generator.transcribe`, with a `sampler` that the file can express."""
        if checks.is_list(sampler):
            raise TypeError(complaint("sampler", "one for all recordings", sampler))

        def decode(inputs: generate_inputs.Inputs) -> Result:
            return _final_result(*self._start(inputs, None, False, sampler=sampler))

        decoder = WindowDecoder(
            self._facts, self._tokenizer, self.num_return_sequences, decode
        )
        transcriber = Transcriber(decoder, language, task, prompt)
        return transcriber.transcribe(audio, sampling_rate)

    def tokenize(
        self,
        inputs: Any,
        *,
        tools: Any = None,
        chat_template_kwargs: Any = None,
        continue_final_message: bool | None = None,
    ) -> Any:
        """The ids of a prompt, or of each in a list, as `generate` would read them."""
        chat = self._chat_options(
            inputs, tools, chat_template_kwargs, continue_final_message
        )
        return tokenize_methods.tokenize(inputs, self._facts, self._tokenizer, chat)

    def detokenize(self, ids: Any) -> Any:
        """The text of a list of ids, or of each in a list, without special tokens."""
        return tokenize_methods.detokenize(ids, self._tokenizer)

    def _start(
        self,
        inputs: object,
        max_length: object,
        details: object,
        /,
        *,
        max_new_tokens: object = None,
        stop_token_ids: object = "auto",
        stop_strings: object = None,
        seed: object = None,
        strip_prompt: object = False,
        batch_size: object = None,
        verbose: object = "auto",
        sampler: object = None,
        constraint: object = None,
        cache: object = None,
        tools: object = None,
        tool_choice: object = None,
        chat_template_kwargs: object = None,
        continue_final_message: object = None,
        **settings: object,
    ) -> tuple[Call, Iterator[PartialResult]]:
        """Checks a call, and returns it with an iterator that runs its steps."""
        manifest = self._manifest
        model = self._facts
        if stop_token_ids not in ("auto", manifest.stop_token_ids or None):
            expected = f"those that the file has built in, {manifest.stop_token_ids}"
            raise ValueError(complaint("stop_token_ids", expected, stop_token_ids))
        details = details_argument.checked(details)
        if isinstance(details, details_argument.ExtraDetails) and details.top_log_probs:
            expected = "left out for an exported file, which lists no likeliest tokens"
            raise ValueError(
                complaint("top_log_probs", expected, details.top_log_probs)
            )
        max_length = checks.optional_integer("max_length", max_length, 1)
        buffer_length = lengths.buffer_length_rule(model, max_length, max_new_tokens)
        chat = self._chat_options(
            inputs, tools, chat_template_kwargs, continue_final_message, tool_choice
        )
        tokenized = generate_inputs.read(
            inputs, model, self._tokenizer, buffer_length, chat
        )
        prompts = tokenized.prompts
        if (prompts.mask.sum(axis=1) < prompts.lengths).any():
            raise ValueError(complaint("inputs", "padded on the right alone", inputs))
        count = len(prompts)
        setting_inputs = self._setting_inputs(count, sampler, settings, constraint)
        numbers = setting_inputs["constraint"]
        configs = (manifest.constraints[i] if i >= 0 else None for i in numbers)
        tokenized = tool_use.settle_replies(tokenized, chat, configs)
        for i, reply in enumerate(tokenized.replies):
            if reply.grammar is not None:
                numbers[i] = self._tools.constraint_number(reply.grammar, chat)
        defaults = [manifest.call_defaults] * count
        if seed is None:
            seed = int(self._seeds.integers(2**63))
        call = Call(
            model=model,
            tokenizer=self._tokenizer,
            inputs=tokenized,
            sequence_counts=np.full(count, manifest.num_return_sequences),
            limits=resolve_limits(
                tokenized, model, max_length, max_new_tokens, defaults
            ),
            stop_automata=resolve_stop_strings(
                stop_strings, defaults, self._stop_automaton
            ),
            constraints=self._constraints(numbers, tokenized),
            seeds=host_arrays.row_seeds(seed, count),
            strip_prompt=checks.flag("strip_prompt", strip_prompt),
            details=details,
            batch_size=checks.optional_integer("batch_size", batch_size, 1),
        )
        for automaton, bound in zip(call.stop_automata, call.constraints, strict=True):
            if automaton and (bound or manifest.revises):
                expected = (
                    "empty for a file, with tools, under beam search or a constraint"
                )
                raise ValueError(complaint("stop_strings", expected, stop_strings))
        if not manifest.chooses_constraint:
            del setting_inputs["constraint"]
        cached_state = CachedState.for_call(cache, manifest)
        return call, self._steps(call, setting_inputs, cached_state)

    def _chat_options(
        self,
        inputs: object,
        tools: object,
        chat_template_kwargs: object,
        continue_final_message: object,
        tool_choice: object = None,
    ) -> ChatOptions:
        """Checks these arguments, and fills in the file's tools and its choice."""
        chat = ChatOptions.read(
            self.chat_template,
            self._tools.or_default(tools, inputs),
            chat_template_kwargs,
            continue_final_message,
            tool_choice,
        )
        return self._tools.with_default_choice(chat) if tool_choice is None else chat

    def _setting_inputs(
        self,
        count: int,
        sampler: object,
        settings: dict[str, object],
        constraint: object,
    ) -> Arrays:
        """The file's inputs for the settings and the constraint, a value per prompt."""
        manifest = self._manifest
        arguments = {"sampler": sampler, "constraint": constraint} | settings
        # Even with no prompt, the values that hold for all prompts are checked.
        checked_rows = count
        if count == 0 and not any(map(checks.is_list, arguments.values())):
            checked_rows = 1
        columns = {
            name: choices.for_each(name, value, checked_rows)
            for name, value in arguments.items()
        }
        constraint_numbers = [
            choices.constraint_number(manifest, x) for x in columns["constraint"]
        ]
        rows = [
            choices.runtime_values(
                manifest, x, {name: columns[name][i] for name in settings}
            )
            for i, x in enumerate(columns["sampler"])
        ]
        inputs = {
            name: np.array([row[name] for row in rows], RUNTIME_SETTINGS[name].dtype)
            for name in manifest.settings
        }
        return inputs | {"constraint": np.array(constraint_numbers[:count], "int32")}

    def _stop_automaton(self, strings: tuple[str, ...]) -> StopAutomaton | None:
        vocab_size = self._facts.vocab_size
        return self._vocabularies.stop_automaton(strings, self._tokenizer, vocab_size)

    def _constraints(
        self, constraint_numbers: np.ndarray, inputs: generate_inputs.Inputs
    ) -> list[PromptConstraint | None]:
        """`Call.constraints`. The tables are in the file, so these only give texts."""
        manifest = self._manifest
        vocabulary = None
        if self._tokenizer is not None and (constraint_numbers >= 0).any():
            vocabulary = self._vocabularies.get(self._tokenizer, manifest.vocab_size)

        def bound(prompt_index: int, number: int) -> PromptConstraint:
            all_special_ids = manifest.constraint_special_ids
            special_ids = tuple(all_special_ids[number]) if all_special_ids else ()
            stop_ids = frozenset(manifest.stop_token_ids).difference(special_ids)
            table = TokenTable(None, stop_ids, np.zeros(0), special_ids)
            # Free text before a call may lose its first space, as any new turn does.
            has_tools = bool(inputs.replies and inputs.replies[prompt_index].grammar)
            starts_turn = has_tools and not inputs.continued_ids(prompt_index)
            return PromptConstraint(table, vocabulary, manifest.seq2seq or starts_turn)

        return [
            bound(i, x) if x >= 0 else None for i, x in enumerate(constraint_numbers)
        ]

    def _steps(
        self, call: Call, setting_inputs: Arrays, cache: CachedState | None
    ) -> Iterator[PartialResult]:
        """Runs the prompts, with those of similar length in one batch."""
        manifest = self._manifest
        by_length = np.argsort(call.prompts.lengths, kind="stable")
        default_size = max(_DEFAULT_ROWS // manifest.rows_per_prompt, 1)
        batch_size = manifest.batch_size or call.batch_size or default_size
        for start in range(0, len(by_length), batch_size):
            batch = by_length[start : start + batch_size]
            for result in loop.run(
                self._runtime, manifest, call, setting_inputs, batch, cache
            ):
                yield PartialResult(batch, result)


def _final_result(call: Call, steps: Iterator[PartialResult]) -> Result:
    whole = results.blank(len(call.prompts), call.most_sequences, call.limits.length)
    for step in steps:
        if step.result.finish_reasons.all():
            results.insert(whole, step)
    return whole

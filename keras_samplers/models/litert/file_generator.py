"""`load_litert`: an exported file, with the text methods of a `Generator`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_samplers import _arrays, _checks
from keras_samplers._checks import complaint
from keras_samplers._table_layout import TokenTable
from keras_samplers.decoding.result import Result
from keras_samplers.models import call, lengths, results
from keras_samplers.models.adapters.facts import ModelFacts
from keras_samplers.models.call import Call
from keras_samplers.models.litert import choices, loop, reading, tokenizer
from keras_samplers.models.litert.runtimes import Arrays, Compiled, Interpreted
from keras_samplers.models.litert.settings import SETTINGS
from keras_samplers.models.text import conversion, outputs, streaming
from keras_samplers.models.text import inputs as text_inputs
from keras_samplers.models.text.constrained import Constrained
from keras_samplers.models.text.token_bytes import VocabularyCache

_DEFAULT_ROWS = 8
Progress = Iterator[tuple[np.ndarray, Result]]  # Some prompts, and their result so far.


def load_litert(path: str | os.PathLike[str]) -> "FileGenerator":
    """Opens a file that `Generator.export` wrote with `format="litert"`.

    It needs the LiteRT runtime, and imports neither TensorFlow nor Keras.

    Returns:
        An object with `generate`, `decode`, `stream`, `tokenize`, `detokenize` and
        `chat_template`, as a `Generator` has. They use the file's own tokenizer.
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
    """

    def __init__(self, path: Path) -> None:
        self._manifest = manifest = reading.read_manifest(path)
        self._facts = facts = ModelFacts()
        facts.vocab_size, facts.seq2seq = manifest.vocab_size, manifest.seq2seq
        facts.context, facts.context_name = (
            manifest.max_length,
            "the file's `max_length`",
        )
        self._tokenizer = tokenizer.from_stored(manifest.tokenizer, manifest.seq2seq)
        try:  # Files without a manifest give wrong outputs under `CompiledModel`.
            self._runtime = (Compiled if manifest.state else Interpreted)(path)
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

    def generate(
        self, inputs: Any, max_length: int | None = None, **options: Any
    ) -> Any:
        """Continues a text, ids or a conversation, or each in a list.

        Args:
            inputs: As for `Generator.generate`.
            max_length: The most tokens in a sequence, within the file's own.
            **options: `max_new_tokens`, `stop_strings`, `seed`, `strip_prompt` and
                `batch_size`, as for `Generator.generate`. `constraint`: one that the
                file holds, or its number. For a file with runtime settings: any of
                them, such as `temperature=0.7`, or a `sampler` that they can express.
                The last three may be a list, with one for each prompt.
        """
        checked, progress = self._start(inputs, max_length, **options)
        result = _collect(checked, progress)
        results.warn_of_early_ends(result.finish_reasons, checked)
        return outputs.write(checked, result)

    def decode(
        self, inputs: Any, max_length: int | None = None, **options: Any
    ) -> Result:
        """As `generate`, but returns a `Result` of NumPy arrays."""
        checked, progress = self._start(inputs, max_length, **options)
        result = _collect(checked, progress)
        results.warn_of_short_answers(result.finish_reasons, checked.limits)
        if checked.strip_prompt:
            return results.without_prompts(result, checked.prompts)
        return result

    def stream(
        self, inputs: Any, max_length: int | None = None, **options: Any
    ) -> Iterator[Any]:
        """As `generate`, but yields the answer in pieces, as it is generated."""
        return streaming.pieces(*self._start(inputs, max_length, **options))

    def tokenize(self, inputs: Any) -> Any:
        """The ids of a prompt, or of each in a list, as `generate` would read them."""
        return conversion.tokenize(
            inputs, self._facts, self._tokenizer, self.chat_template
        )

    def detokenize(self, ids: Any) -> Any:
        """The text of a list of ids, or of each in a list, without special tokens."""
        return conversion.detokenize(ids, self._tokenizer)

    def _start(
        self,
        inputs: Any,
        max_length: Any,
        *,
        max_new_tokens: Any = None,
        stop_token_ids: Any = "auto",
        stop_strings: Any = None,
        seed: Any = None,
        strip_prompt: Any = False,
        batch_size: Any = None,
        verbose: Any = "auto",
        sampler: Any = None,
        constraint: Any = None,
        **settings: Any,
    ) -> tuple[Call, Progress]:
        """Checks a call. Nothing runs before its progress is read."""
        manifest, facts = self._manifest, self._facts
        if stop_token_ids not in ("auto", manifest.stop_token_ids or None):
            expected = f"those that the file has built in, {manifest.stop_token_ids}"
            raise ValueError(complaint("stop_token_ids", expected, stop_token_ids))
        max_length = _checks.optional_integer("max_length", max_length, 1)
        length_for = lengths.for_dicts(facts, max_length, max_new_tokens)
        given = text_inputs.read(
            inputs, facts, self._tokenizer, length_for, self.chat_template
        )
        count = len(given.prompts)
        if (
            given.form == "dict"
            and (given.prompts.mask.sum(1) < given.prompts.lengths).any()
        ):
            raise ValueError(complaint("inputs", "padded on the right alone", inputs))
        own = self._own_inputs(count, sampler, settings, constraint)
        defaults = [manifest.call_defaults] * count
        seed = int(self._seeds.integers(2**63)) if seed is None else seed
        checked = Call(
            adapter=facts,
            tokenizer=self._tokenizer,
            inputs=given,
            counts=np.full(count, manifest.num_return_sequences),
            limits=call.limits(given, facts, max_length, max_new_tokens, defaults),
            stop_automata=call.stop_automata(
                stop_strings, defaults, self._stop_automaton
            ),
            constraints=self._constrained(own["constraint"]),
            seeds=_arrays.row_seeds(seed, count),
            strip_prompt=_checks.flag("strip_prompt", strip_prompt),
            batch_size=_checks.optional_integer("batch_size", batch_size, 1),
        )
        pairs = zip(checked.stop_automata, checked.constraints, strict=True)
        if any(stops and (rule or manifest.revises) for stops, rule in pairs):
            expected = "empty for a file, under beam search or a constraint"
            raise ValueError(complaint("stop_strings", expected, stop_strings))
        if not manifest.chooses_constraint:
            del own["constraint"]
        return checked, self._progress(checked, own)

    def _own_inputs(
        self, count: int, sampler: Any, settings: dict[str, Any], constraint: Any
    ) -> Arrays:
        """The settings and the constraint of each prompt."""
        manifest = self._manifest
        given = {"sampler": sampler, "constraint": constraint} | settings
        # Even with no prompt, those that hold for all are checked.
        size = count or int(not any(map(_checks.is_list, given.values())))
        columns = {k: choices.for_each(k, x, size) for k, x in given.items()}
        numbers = [
            choices.constraint_number(manifest, x) for x in columns["constraint"]
        ]
        rows = [
            choices.settings(manifest, x, {name: columns[name][i] for name in settings})
            for i, x in enumerate(columns["sampler"])
        ]
        found = {
            name: np.array([row[name] for row in rows], SETTINGS[name].dtype)
            for name in manifest.settings
        }
        return found | {"constraint": np.array(numbers[:count], "int32")}

    def _stop_automaton(self, strings: tuple[str, ...]) -> Any:
        size = self._facts.vocab_size
        return self._vocabularies.stop_automaton(strings, self._tokenizer, size)

    def _constrained(self, numbers: Sequence[int] | np.ndarray) -> list[Any]:
        """The tables are in the file. Spelling an answer takes only the vocabulary."""
        manifest, vocabulary = self._manifest, None
        if self._tokenizer is not None and max(numbers, default=-1) >= 0:
            vocabulary = self._vocabularies.get(self._tokenizer, manifest.vocab_size)
        table = TokenTable(None, frozenset(manifest.stop_token_ids), np.zeros(0))
        own = Constrained(table, vocabulary, manifest.seq2seq)
        return [own if number >= 0 else None for number in numbers]

    def _progress(self, checked: Call, own: Arrays) -> Progress:
        """Prompts of like length go together."""
        manifest, order = (
            self._manifest,
            np.argsort(checked.prompts.lengths, kind="stable"),
        )
        usual = max(_DEFAULT_ROWS // manifest.rows_per_prompt, 1)
        size = manifest.batch_size or checked.batch_size or usual
        for start in range(0, len(order), size):
            numbers = order[start : start + size]
            for result in loop.run(self._runtime, manifest, checked, own, numbers):
                yield numbers, result


def _collect(checked: Call, progress: Progress) -> Result:
    count = len(checked.prompts)
    whole = results.blank(count, checked.most_sequences, checked.limits.length)
    for numbers, result in progress:
        if result.finish_reasons.all():
            results.insert(whole, numbers, result)
    return whole

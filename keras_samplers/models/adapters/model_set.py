"""A model and its draft, as adapters that never outlast a change of their layers."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence

import keras

from keras_samplers.decoding import footprint
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.guards import Guard, layer_values
from keras_samplers.decoding.language_model import LanguageModel
from keras_samplers.decoding.programs import Programs
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.adapters import choice
from keras_samplers.models.adapters.base import Adapter, shared_context
from keras_samplers.models.transformer.layers import Target


class Watched:
    """An adapter, and a guard on the model as it was when the adapter was made."""

    def __init__(self, model: keras.Model, target: Target = Target.LIVE) -> None:
        self.model = model
        self.adapter = choice.adapter_for(model, target)
        self.read = functools.partial(layer_values, [model])
        self.guard = Guard(self.read())


class ModelSet:
    """The models that one search runs: the target, and then any draft.

    Attributes:
        target: The first of the Keras models.
        programs: What has been compiled for them.
    """

    def __init__(self, watched: Sequence[Watched]) -> None:
        self._watched = watched
        self.adapters: list[Adapter] = [x.adapter for x in watched]
        self.target = watched[0].model
        self.context = shared_context(self.adapters)
        self.programs = Programs()

    def bind(
        self, batch: Batch, length: int, config: SearchConfig
    ) -> list[LanguageModel]:
        return [adapter.bind(batch, length, config) for adapter in self.adapters]

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """A scope in which the models' Python code runs, and may count its calls."""
        with contextlib.ExitStack() as stack:
            for x in self._watched:
                stack.enter_context(x.guard.running(x.read))
            yield

    def check(self, config: SearchConfig) -> None:
        """Raises unless the models can serve this search."""
        for x in self._watched if config.speculates else ():
            if x.adapter.recurrent:
                raise ValueError(
                    "Speculation takes back tokens, which a recurrent cache cannot "
                    f"forget. Received: model={type(x.model).__name__}"
                )
        if len(set(sizes := [x.vocab_size for x in self.adapters])) > 1:
            raise ValueError(
                "The draft model must have the target's vocabulary. "
                f"Received: vocabulary sizes={sizes[0]} and {sizes[1]}"
            )
        if len(set(kinds := [x.seq2seq for x in self.adapters])) > 1:
            raise ValueError(
                "A model and its draft must be both causal or both seq2seq. "
                f"Received: seq2seq={kinds}"
            )

    def check_memory(
        self, config: SearchConfig, prompts: int, size: int, length: int, read: int
    ) -> None:
        """For a buffer of `size`. The models see `length` of it, and prefill `read`."""
        adapters, copies = self.adapters, config.rows_per_prompt
        row_bytes = (
            size * config.position_bytes
            + config.step_bytes(adapters[0].vocab_size)
            + sum(adapter.row_bytes(length, config) for adapter in adapters)
            + max(adapter.prefill_bytes(read) for adapter in adapters) // copies
        )
        footprint.check(prompts, copies, length, row_bytes)


class ModelCache:
    """Keeps a `Generator`'s model sets, and with them its programs, between calls."""

    def __init__(self) -> None:
        self._target: Watched | None = None
        self._draft: Watched | None = None  # The last one, in case it comes back.
        self._sets: dict[bool, ModelSet] = {}
        self._lock = threading.Lock()

    def alone(self, model: keras.Model) -> ModelSet:
        with self._lock:
            if (target := _current(self._target, model)) is not self._target:
                self._target, self._sets = target, {False: ModelSet([target])}
            return self._sets[False]

    def with_draft(self, draft: keras.Model) -> ModelSet:
        """With the model that `alone` last saw."""
        with self._lock:
            assert self._target is not None
            current = _current(self._draft, draft)
            if current is not self._draft or True not in self._sets:
                self._draft, self._sets[True] = (
                    current,
                    ModelSet([self._target, current]),
                )
            return self._sets[True]


def _current(known: Watched | None, model: keras.Model) -> Watched:
    same = (
        known is not None and known.model is model and known.guard.holds(known.read())
    )
    return known if known and same else Watched(model)

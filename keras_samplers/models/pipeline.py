"""From the arguments of `Generator.generate` to its answer."""

import functools
import itertools
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_samplers import _checks, backend
from keras_samplers.backend import Mode
from keras_samplers.decoding import arguments, footprint
from keras_samplers.decoding.result import Result, map_fields
from keras_samplers.models import (
    batching,
    language_model,
    outputs,
    request,
    stop_strings,
    streaming,
)
from keras_samplers.models.adapter import Adapter
from keras_samplers.models.decoders import Target
from keras_samplers.models.engine import Engine
from keras_samplers.models.inputs import read
from keras_samplers.models.pieces import token_pieces
from keras_samplers.models.request import Request
from keras_samplers.models.runner import Runner
from keras_samplers.models.stop_strings import StopStrings
from keras_samplers.models.text import Codec
from keras_samplers.samplers.sampler import Sampler


class Pipeline:
    """A model, its sampler and any draft, and what has been worked out for them."""

    def __init__(
        self,
        model: keras.Model,
        sampler: Sampler,
        draft: keras.Model | None,
        target: Target = Target.LIVE,
    ) -> None:
        self._calls = sampler._calls
        method = self._calls.method
        method.check_draft(draft is not None)
        models: list[Any] = [model, draft] if method.needs_draft else [model]
        adapters = [language_model.adapter_for(x, target) for x in models]
        if method.speculates:
            _check_speculation(adapters, models)
        self.adapter = adapters[0]
        method.controls.check_ids(self.adapter.vocab_size)
        self.engine = Engine(method, adapters)
        self._runner = Runner(self.engine)
        self._lock = threading.Lock()
        self._pieces: tuple[Any, list[bytes]] | None = None
        self._last_stops: StopStrings | None = None

    def generate(self, call: Request) -> Any:
        result = self.whole(call, detailed=False)
        outputs.warn_of_dead_ends(result.finish_reasons)
        return outputs.write(call, result, self.adapter)

    def decode(self, call: Request) -> Result:
        result = self.whole(call, detailed=True)
        if call.strip_prompt:
            result = outputs.without_prompts(result, call.prompts)
        return map_fields(ops.convert_to_tensor, result)

    def stream(self, call: Request) -> Iterator[Any]:
        if call.inputs.form == "dict":
            raise TypeError(
                "`stream` takes text or lists of ids. Received: inputs=a dict of arrays"
            )
        method = self.engine.method

        def results() -> Iterator[tuple[np.ndarray, Result]]:
            reasons = np.zeros((len(call.prompts), method.returned), "int32")
            lengths = call.prompts.lengths
            for part in self._parts(call):
                stages = self._runner.stages(part, call.mode, False, not method.revises)
                if method.revises:
                    stages = iter(deque(stages, maxlen=1))
                elif not method.speculates:
                    stages = streaming.by_token(stages, lengths[part.numbers])
                for result in stages:
                    reasons[part.numbers] = result.finish_reasons
                    yield part.numbers, result
            outputs.warn_of_dead_ends(reasons)

        return streaming.pieces(call, method.returned, results())

    def check_memory(self, call: Request) -> None:
        for part in self._parts(call):
            self._runner.plan(part, call.mode)

    def _parts(self, call: Request) -> Iterator[batching.Part]:
        return batching.parts(call, self.engine.method, self.engine.adapters)

    def whole(self, call: Request, detailed: bool) -> Result:
        """The result of all prompts, as arrays."""
        replicas, count = call.replicas, self.engine.method.returned
        whole = outputs.blank(len(call.prompts), count, call.length)
        bar = keras.utils.Progbar(
            len(call.prompts), verbose=int(call.verbose), unit_name="prompt"
        )

        def run(turn: list[batching.Part], replica: int) -> np.ndarray:
            own = outputs.blank(
                max(len(part.numbers) for part in turn), count, call.length
            )
            if replica < len(turn):
                *_, result = self._runner.stages(turn[replica], call.mode, detailed)
                outputs.insert(own, np.arange(len(result.lengths)), result)
            return outputs.pack(own)

        bar.update(0)
        parts = self._parts(call)
        while turn := list(itertools.islice(parts, replicas.count)):
            found = replicas.map(functools.partial(run, turn))
            for part, packed in zip(turn, found, strict=False):
                outputs.insert(whole, part.numbers, outputs.unpack(packed))
            bar.add(sum(len(part.numbers) for part in turn))
        return whole

    def request(
        self,
        codec: Codec | None,
        replicas: backend.Replicas,
        mode: Mode | None,
        inputs: Any,
        *,
        max_length: Any,
        max_new_tokens: Any,
        stop_token_ids: Any,
        stop_strings: Any,
        seed: Any,
        strip_prompt: Any,
        batch_size: Any,
        verbose: Any,
    ) -> Request:
        """Checks the arguments of `Generator.generate`."""
        method, context = self.engine.method, self.engine.context
        max_length = _checks.optional_integer("max_length", max_length, 1)
        batch_size = _checks.optional_integer("batch_size", batch_size, 1)
        size = batch_size or batching.default_size(method)
        verbose = _checks.choice("verbose", verbose, ("auto", False, True, 0, 1, 2))
        strip_prompt = _checks.flag("strip_prompt", strip_prompt)
        stop_ids = request.stop_ids(stop_token_ids, self.adapter, codec)
        given = read(inputs, self.adapter, codec, max_length)
        for adapter in self.engine.adapters:
            request.check_prompts(given.prompts, adapter, max_length)
        limits, length = request.plan_lengths(
            given.prompts, context, max_length, max_new_tokens
        )
        footprint.check_result(len(limits) * method.returned, length)
        with self._lock:
            stops = self._stop_strings(stop_strings, codec)
        # Drawn once for all prompts, so that batching changes no token.
        words = self._calls.seed(seed, len(limits))
        seeds = arguments.row_seeds(words, ops.convert_to_tensor(limits))
        return Request(
            inputs=given,
            codec=codec,
            limits=limits,
            length=length,
            stop_ids=stop_ids,
            stop_strings=stops,
            seeds=None if seeds is None else ops.convert_to_numpy(seeds),
            strip_prompt=strip_prompt,
            batch_size=size,
            replicas=replicas,
            verbose=len(limits) > (size if verbose == "auto" else 0) and bool(verbose),
            mode=mode or self._calls.mode,
        )

    def _stop_strings(self, value: Any, codec: Codec | None) -> StopStrings | None:
        if not (strings := stop_strings.check(value)):
            return None
        if codec is None:
            raise ValueError(
                "`stop_strings` need a tokenizer, and this `Generator` has none; a "
                f"sampler's `stop_sequences` take ids. Received: stop_strings={value!r}"
            )
        if self._pieces is None or self._pieces[0] is not codec.tokenizer:
            self._pieces = codec.tokenizer, token_pieces(codec, self.adapter.vocab_size)
            self._last_stops = None
        stops = self._last_stops
        if stops is None or stops.strings != strings:
            self._last_stops = stops = StopStrings(strings, self._pieces[1])
        return stops


def _check_speculation(adapters: list[Adapter], models: list[Any]) -> None:
    for adapter, model in zip(adapters, models, strict=True):
        if adapter.recurrent:
            raise ValueError(
                "Speculation takes back tokens, which a recurrent cache cannot forget. "
                f"Received: model={type(model).__name__}"
            )
    sizes, kinds = [x.vocab_size for x in adapters], [x.seq2seq for x in adapters]
    if len(set(sizes)) > 1:
        raise ValueError(
            "The draft model must have the target's vocabulary. "
            f"Received: vocabulary sizes={sizes[0]} and {sizes[1]}"
        )
    if len(set(kinds)) > 1:
        raise ValueError(
            "A model and its draft must be both causal or both seq2seq. "
            f"Received: seq2seq={kinds}"
        )

"""From the arguments of `Generator.generate` to its answer."""

from typing import Any

import keras
from keras import ops

from keras_samplers import _checks
from keras_samplers.decoding import arguments
from keras_samplers.models import language_model, request, stop_strings
from keras_samplers.models.inputs import read
from keras_samplers.models.pieces import token_pieces
from keras_samplers.models.request import Request
from keras_samplers.models.runner import Runner
from keras_samplers.models.stop_strings import StopStrings
from keras_samplers.models.text import Codec
from keras_samplers.samplers.sampler import Sampler


class Pipeline:
    """One model with one sampler, and what has been worked out for the pair."""

    def __init__(self, model: keras.Model, sampler: Sampler) -> None:
        self.sampler = sampler
        self.adapter = language_model.adapter_for(model)
        self.runner = Runner(self.adapter, sampler._programs.method)
        self.runner.method.controls.check_ids(self.adapter.vocab_size)
        self._pieces: tuple[Any, list[bytes]] | None = None
        self._last_stops: StopStrings | None = None

    def request(
        self,
        codec: Codec | None,
        inputs: Any,
        max_length: Any,
        max_new_tokens: Any,
        stop_token_ids: Any,
        stop_strings: Any,
        seed: Any,
        strip_prompt: Any,
    ) -> Request:
        adapter, method = self.adapter, self.runner.method
        max_length = _checks.optional_integer("max_length", max_length, 1)
        given = read(inputs, adapter, codec, max_length)
        request.check_prompts(given.prompts, adapter, max_length)
        limits, length = request.plan_lengths(
            given.prompts, adapter.context, max_length, max_new_tokens
        )
        strip_prompt = _checks.flag("strip_prompt", strip_prompt)
        stop_ids = request.stop_ids(stop_token_ids, adapter, codec)
        stops = self._stop_strings(stop_strings, codec)
        # Drawn once for all prompts, so that batching changes no token.
        words = method.seed_words(self.sampler._call_seed(seed, len(limits)))
        seeds = arguments.row_seeds(words, ops.convert_to_tensor(limits))
        seeds = None if seeds is None else ops.convert_to_numpy(seeds)
        return Request(
            given, codec, limits, length, stop_ids, stops, seeds, strip_prompt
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

"""A call of `Generator`, checked and ready to run."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_samplers import _arrays, _checks, backend
from keras_samplers._checks import complaint
from keras_samplers._typing import Tensor
from keras_samplers.decoding import footprint, log_probs
from keras_samplers.decoding.calls import arguments
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.params import capacity
from keras_samplers.models import call, constraint_tables, lengths
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.adapters.model_set import ModelSet
from keras_samplers.models.call import Call
from keras_samplers.models.checkpoints.checkpoint import Checkpoint
from keras_samplers.models.checkpoints.own_sampler import sampler_of
from keras_samplers.models.prompt_cache import PromptCache
from keras_samplers.models.text import constrained
from keras_samplers.models.text import inputs as text_inputs
from keras_samplers.models.text.token_bytes import VocabularyCache
from keras_samplers.models.text.tokenizers import Tokenizer
from keras_samplers.samplers.sampler import Sampler


class Options(NamedTuple):
    """The arguments of `Generator.generate` after its inputs, as they were given."""

    max_length: Any
    max_new_tokens: Any
    stop_token_ids: Any
    stop_strings: Any
    seed: Any
    strip_prompt: Any
    batch_size: Any
    verbose: Any
    sampler: Any
    cache: Any
    constraint: Any
    top_log_probs: Any = None


class Setup(NamedTuple):
    """What a `Generator` brings to a call."""

    models: ModelSet
    with_draft: Callable[[], ModelSet] | None
    tokenizer: Tokenizer | None
    chat_template: str | None
    checkpoint: Checkpoint | None
    sampler: Sampler
    mode: backend.Mode | None  # `None` leaves it to each sampler.
    replicas: backend.Replicas
    vocabularies: VocabularyCache


@dataclasses.dataclass(frozen=True)
class Request(Call):
    """A call, with all that a live model needs to answer it.

    Attributes:
        strategies: That of each prompt's sampler.
        with_draft: The models for those that need a draft.
    """

    setup: Setup
    strategies: list[Strategy]
    with_draft: ModelSet | None
    stop_ids: Tensor | None
    verbose: bool | str
    cache: PromptCache | None
    top_log_probs: int | None

    def require_one_count(self, what: str) -> None:
        if len(counts := sorted(set(self.counts.tolist()))) > 1:
            raise ValueError(
                f"For {what}, all samplers must return as many sequences. "
                f"Received: num_return_sequences={counts}"
            )


def read(setup: Setup, inputs: Any, options: Options) -> Request:
    """Checks the arguments of `Generator.generate`."""
    adapter, tokenizer = setup.models.adapters[0], setup.tokenizer
    max_length = _checks.optional_integer("max_length", options.max_length, 1)
    batch_size = _checks.optional_integer("batch_size", options.batch_size, 1)
    verbose = _checks.choice("verbose", options.verbose, ("auto", False, True, 0, 1, 2))
    strip_prompt = _checks.flag("strip_prompt", options.strip_prompt)
    top = _checks.optional_integer("top_log_probs", options.top_log_probs, 1)
    log_probs.check_top(top, adapter.vocab_size)
    if not isinstance(options.cache, PromptCache | None):
        raise TypeError(complaint("cache", "a `PromptCache` or None", options.cache))
    chosen = setup.sampler if options.sampler is None else options.sampler
    samplers = _samplers(chosen, setup.checkpoint)
    distinct = list({id(x): x._strategy for x in samplers}.values())
    with_draft = _check_strategies(distinct, setup, options.seed)
    ids = stop_ids(options.stop_token_ids, adapter, tokenizer)
    length_for = lengths.for_dicts(adapter, max_length, options.max_new_tokens)
    given = text_inputs.read(
        inputs, adapter, tokenizer, length_for, setup.chat_template
    )
    count = len(given.prompts)
    if not isinstance(options.sampler, list | tuple):
        samplers *= count
    elif len(samplers) != count:
        raise ValueError(
            "A list of samplers must have one for each prompt. "
            f"Received: {len(samplers)} samplers for {count} prompts"
        )
    defaults = [x._call_defaults for x in samplers]
    limits = call.limits(given, adapter, max_length, options.max_new_tokens, defaults)
    strategies = [x._strategy for x in samplers]
    most = max((x.config.num_return_sequences for x in distinct), default=1)
    footprint.check_result(count * most, limits.length, top or 0)
    request = Request(
        setup=setup,
        adapter=adapter,
        tokenizer=tokenizer,
        counts=np.array([x.config.num_return_sequences for x in strategies], int),
        inputs=given,
        strategies=strategies,
        with_draft=with_draft,
        limits=limits,
        stop_ids=_rounded_up(ids),
        stop_automata=call.stop_automata(
            options.stop_strings,
            defaults,
            lambda x: setup.vocabularies.stop_automaton(
                x, tokenizer, adapter.vocab_size
            ),
        ),
        constraints=constraint_tables.bind(
            constrained.listed(options.constraint, count),
            strategies,
            given,
            tokenizer,
            lambda: setup.vocabularies.get(tokenizer, adapter.vocab_size),
            [] if ids is None else ops.convert_to_numpy(ids)[0].tolist(),
        ),
        seeds=_seeds(strategies, options.seed),
        strip_prompt=strip_prompt,
        batch_size=batch_size,
        verbose="auto" if verbose == "auto" else bool(verbose),
        cache=options.cache,
        top_log_probs=top,
    )
    if given.form == "dict":
        request.require_one_count("an input dict")
    return request


def _samplers(value: Any, checkpoint: Checkpoint | None) -> list[Sampler]:
    """One, or a list's. An item that is repeated becomes one sampler."""
    items = value if isinstance(value, list | tuple) else [value]
    made = {
        key: sampler_of(x, checkpoint) for key, x in {id(x): x for x in items}.items()
    }
    return [made[id(x)] for x in items]


def _check_strategies(
    strategies: list[Strategy], setup: Setup, seed: Any
) -> ModelSet | None:
    """Returns the models with their draft, if any of `strategies` needs one."""
    with_draft = None
    for strategy in strategies:
        strategy.check_seed(seed)
        strategy.check_draft(setup.with_draft is not None)
        models = setup.models
        if strategy.config.needs_draft and setup.with_draft is not None:
            models = with_draft = with_draft or setup.with_draft()
        models.check(strategy.config)
        strategy.check_ids(models.adapters[0].vocab_size)
    return with_draft


def _seeds(strategies: list[Strategy], seed: Any) -> np.ndarray:
    seeds = _arrays.row_seeds(0 if seed is None else seed, len(strategies))
    if seed is None:
        fresh = {x: x.seed_words(None, None) for x in dict.fromkeys(strategies)}
        known = {k: 0 if x is None else _arrays.to_numpy(x) for k, x in fresh.items()}
        for row, strategy in zip(seeds, strategies, strict=True):
            row[:2] = known[strategy]
    return seeds


def stop_ids(
    value: Any, adapter: Adapter, tokenizer: Tokenizer | None
) -> Tensor | None:
    if isinstance(value, str):
        _checks.choice("stop_token_ids", value, ("auto",))
        return arguments.stop_ids(tokenizer.stop_ids if tokenizer else None)
    ids = arguments.stop_ids(value)
    if ids is not None and int(ops.max(ids)) >= adapter.vocab_size:
        expected = f"below the vocabulary size, {adapter.vocab_size}"
        raise ValueError(complaint("stop_token_ids", expected, value))
    return ids


def _rounded_up(ids: Tensor | None) -> Tensor | None:
    """Repeated up to one of few lengths, so that another list compiles nothing."""
    if ids is None:
        return None
    repeated = np.resize(ops.convert_to_numpy(ids), (1, capacity(ids.shape[1])))
    return ops.convert_to_tensor(repeated)

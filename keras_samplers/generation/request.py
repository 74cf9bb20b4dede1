"""`Request`: a call of `Generator`, checked and ready to be scheduled."""

import dataclasses
from typing import Any, Literal, Self

import numpy as np
from keras import ops

from keras_samplers.arguments import checks, host_arrays
from keras_samplers.calls import details as details_argument
from keras_samplers.calls import prompt_cache, tool_use
from keras_samplers.calls.call import Call, resolve_limits, resolve_stop_strings
from keras_samplers.calls.prompt_cache import PromptCache
from keras_samplers.constraints import Constraint
from keras_samplers.constraints.tool_calls import arguments_constraint
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding import log_probs
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.generation import constraint_tables
from keras_samplers.generation.checkpoint_sampler import sampler_of
from keras_samplers.logits.params import capacity
from keras_samplers.models.adapters.model_set import ModelSet
from keras_samplers.models.pipeline import Pipeline
from keras_samplers.samplers.sampler import Sampler
from keras_samplers.text import generate_inputs, lengths, prompt_constraint
from keras_samplers.text.chat.options import ChatOptions
from keras_samplers.text.stop_strings import StopAutomaton


@dataclasses.dataclass(frozen=True)
class Request(Call):
    """A `Call`, with all that a live model needs to answer it.

    Attributes:
        pipeline: The model, and what `compile` chose.
        strategies: The `Strategy` of each prompt's sampler.
        models_with_draft: The model and its draft, if any sampler needs a draft.
        stop_ids: int32 `[1, S]`, the ids that end a sequence, if there are any.
        verbose: Whether to show a progress bar.
        cache: The user's prompt cache, if any.
        top_log_probs: How many of the likeliest tokens to list at each step, if any.
    """

    pipeline: Pipeline
    strategies: list[Strategy]
    models_with_draft: ModelSet | None
    stop_ids: Tensor | None
    verbose: bool | Literal["auto"]
    cache: PromptCache | None
    top_log_probs: int | None

    @classmethod
    def read(
        cls,
        pipeline: Pipeline,
        inputs: object,
        *,
        max_length: object,
        max_new_tokens: object,
        stop_token_ids: object,
        stop_strings: object,
        seed: object,
        strip_prompt: object,
        batch_size: object,
        verbose: object,
        sampler: object,
        cache: object,
        constraint: object,
        details: object = False,
        top_log_probs: object = None,
        **chat_arguments: object,
    ) -> Self:
        """Checks the arguments of `Generator.generate`, and tokenizes the prompts."""
        model = pipeline.adapter
        tokenizer = pipeline.tokenizer
        max_length = checks.optional_integer("max_length", max_length, 1)
        batch_size = checks.optional_integer("batch_size", batch_size, 1)
        verbose = checks.choice("verbose", verbose, ("auto", False, True, 0, 1, 2))
        strip_prompt = checks.flag("strip_prompt", strip_prompt)
        details = details_argument.checked(details)
        if isinstance(details, details_argument.ExtraDetails):
            top_log_probs = details.top_log_probs
        top_log_probs = checks.optional_integer("top_log_probs", top_log_probs, 1)
        log_probs.check_top(top_log_probs, model.vocab_size)
        cache = prompt_cache.checked(cache)
        samplers = _read_samplers(sampler, pipeline)
        distinct_strategies = list(dict.fromkeys(x._strategy for x in samplers))
        models_with_draft = _check_strategies(distinct_strategies, pipeline, seed)
        stop_ids = pipeline.stop_ids(stop_token_ids)
        chat = ChatOptions.read(pipeline.chat_template, **chat_arguments)

        buffer_length = lengths.buffer_length_rule(model, max_length, max_new_tokens)
        tokenized = generate_inputs.read(inputs, model, tokenizer, buffer_length, chat)
        count = len(tokenized.prompts)
        samplers = _for_each_prompt(samplers, isinstance(sampler, list | tuple), count)
        strategies = [x._strategy for x in samplers]
        constraints = prompt_constraint.for_each_prompt(constraint, count)
        configs = map(_constraint_config, constraints, strategies)
        tokenized = tool_use.settle_replies(tokenized, chat, configs)
        if chat.tool_choice.name:  # The constraint would check only that tool's schema.
            for tool in chat.tools:
                arguments_constraint(tool.schema)
        counts = np.array([x.config.num_return_sequences for x in strategies], int)
        defaults = [x._call_defaults for x in samplers]
        limits = resolve_limits(tokenized, model, max_length, max_new_tokens, defaults)
        sequences = count * int(counts.max(initial=1))
        lengths.check_result_fits(sequences, limits.length, top_log_probs or 0)

        def stop_automaton(strings: tuple[str, ...]) -> StopAutomaton | None:
            size = model.vocab_size
            return pipeline.vocabularies.stop_automaton(strings, tokenizer, size)

        stop_automata = resolve_stop_strings(stop_strings, defaults, stop_automaton)
        bound_constraints = constraint_tables.bind(
            constraints, strategies, tokenized, pipeline, stop_ids
        )
        request = cls(
            model=model,
            tokenizer=tokenizer,
            inputs=tokenized,
            sequence_counts=counts,
            limits=limits,
            stop_automata=stop_automata,
            constraints=bound_constraints,
            seeds=_seeds(strategies, seed),
            strip_prompt=strip_prompt,
            details=details,
            batch_size=batch_size,
            pipeline=pipeline,
            strategies=strategies,
            models_with_draft=models_with_draft,
            stop_ids=_padded(stop_ids),
            verbose="auto" if verbose == "auto" else bool(verbose),
            cache=cache,
            top_log_probs=top_log_probs,
        )
        if tokenized.form == "dict" and not details:
            request.require_equal_sequence_counts("an input dict")
        return request

    def require_equal_sequence_counts(self, purpose: str) -> None:
        """Raises unless the answers fit one array. The error names the `purpose`."""
        counts = sorted(set(self.sequence_counts.tolist()))
        if len(counts) > 1:
            raise ValueError(
                f"For {purpose}, all samplers must return as many sequences. "
                f"Received: num_return_sequences={counts}"
            )


def _read_samplers(sampler: object, pipeline: Pipeline) -> list[Sampler]:
    """The argument `sampler` as a list. An item that is repeated is built only once."""
    if sampler is None:
        return [pipeline.sampler]
    items = sampler if isinstance(sampler, list | tuple) else [sampler]
    distinct = {id(item): item for item in items}
    built = {key: sampler_of(x, pipeline.checkpoint) for key, x in distinct.items()}
    return [built[id(item)] for item in items]


def _for_each_prompt(
    samplers: list[Sampler], was_list: bool, count: int
) -> list[Sampler]:
    if not was_list:
        return samplers * count
    if len(samplers) != count:
        raise ValueError(
            "A list of samplers must have one for each prompt. "
            f"Received: {len(samplers)} samplers for {count} prompts"
        )
    return samplers


def _constraint_config(
    constraint: Constraint | None, strategy: Strategy
) -> dict[str, Any] | None:
    """A constraint among a sampler's `processors` counts too, but shows no config."""
    if constraint is not None:
        return constraint.get_config()
    return None if strategy.token_table is None else {}


def _check_strategies(
    strategies: list[Strategy], pipeline: Pipeline, seed: object
) -> ModelSet | None:
    """Raises unless the model and the seed suit each of `strategies`.

    Returns:
        The model with its draft, if any of them needs a draft.
    """
    models_with_draft = None
    for strategy in strategies:
        strategy.check_seed(seed)
        strategy.check_draft(pipeline.with_draft is not None)
        models = pipeline.models
        if strategy.config.needs_draft and pipeline.with_draft is not None:
            models_with_draft = models_with_draft or pipeline.with_draft()
            models = models_with_draft
        models.check(strategy.config)
        strategy.check_ids(pipeline.adapter.vocab_size)
    return models_with_draft


def _seeds(strategies: list[Strategy], seed: object) -> np.ndarray:
    """`Call.seeds`. Without a `seed`, each sampler advances its seed state once."""
    seeds = host_arrays.row_seeds(0 if seed is None else seed, len(strategies))
    if seed is not None:
        return seeds
    fresh_seeds = {}
    for strategy in dict.fromkeys(strategies):
        words = strategy.seed_words(None, None)
        fresh_seeds[strategy] = 0 if words is None else host_arrays.to_numpy(words)
    for row, strategy in zip(seeds, strategies, strict=True):
        row[:2] = fresh_seeds[strategy]
    return seeds


def _padded(stop_ids: Tensor | None) -> Tensor | None:
    """Repeats the ids up to one of few lengths, so another list compiles nothing."""
    if stop_ids is None:
        return None
    shape = (1, capacity(stop_ids.shape[1]))
    return ops.convert_to_tensor(np.resize(ops.convert_to_numpy(stop_ids), shape))

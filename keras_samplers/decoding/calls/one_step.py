"""`sample` and `distribution`: one step on the caller's logits, outside any loop."""

import functools
from typing import Any

from keras import ops

from keras_samplers._typing import Tensor
from keras_samplers.backend import Mode
from keras_samplers.decoding import rows
from keras_samplers.decoding.batch import row_seeds
from keras_samplers.decoding.calls import arguments, shared
from keras_samplers.decoding.programs import Family
from keras_samplers.decoding.search.sampling import SamplingConfig
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.chain import Chain
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.noise import Noise, make_keys
from keras_samplers.logits.truncation import Truncation

# XLA takes a moment for each shape, and keeps memory. Only large rows pay that back.
_XLA_VOCABULARY, _XLA_SHAPES = 16384, 16


def sample(strategy: Strategy, logits: Any, history: Any, seed: Any) -> Tensor:
    logits, history = _read(strategy, logits, history)
    words = strategy.seed_words(seed, logits.shape[0] if len(logits.shape) == 2 else 1)
    return _run(strategy, _sample, logits, history, words)


def distribution(strategy: Strategy, logits: Any, history: Any) -> Tensor:
    if (hook := strategy.config.hook) is not None:
        raise TypeError(
            "`distribution` is unknown for a sampler that overrides "
            f"`get_next_token`. Received: sampler={hook.__qualname__}"
        )
    return _run(strategy, _distribution, *_read(strategy, logits, history))


def _read(strategy: Strategy, logits: Any, history: Any) -> tuple[Tensor, Any]:
    if not isinstance(strategy.config, SamplingConfig):
        raise TypeError(
            "`sample` and `distribution` need a sampler that draws one token at a "
            f"time; use `decode` for a search. Received: sampler={strategy.config.name}"
        )
    # The user's processors see the history as it was given.
    round_up = not strategy.config.processors
    logits, history = arguments.step_inputs(logits, history, round_up)
    strategy.check_ids(logits.shape[-1])
    return logits, history


def _run(
    strategy: Strategy, form: Any, logits: Tensor, history: Any, *args: Any
) -> Tensor:
    config, program = strategy.config, shared.program(strategy)
    shapes = *logits.shape, None if history is None else history.shape[-1]
    mode = strategy.mode
    if mode is None:
        pays = logits.shape[-1] >= _XLA_VOCABULARY and not config.runs_user_code
        mode = _xla_for_few(program.family, shapes) if pays else Mode.GRAPH
    params = shared.params(strategy, program, mode, (form, shapes))
    step, tables = functools.partial(_step, form, config), shared.tables(strategy, mode)
    return program.run(form, mode, step, params, tables, logits, history, *args)


def _xla_for_few(family: Family, shapes: tuple[Any, ...]) -> Mode:
    if len(family.xla_shapes) < _XLA_SHAPES:
        family.xla_shapes.add(shapes)
    return Mode.XLA if shapes in family.xla_shapes else Mode.GRAPH


def _step(
    form: Any,
    config: Any,
    params: dict[str, Any],
    tables: dict[str, Tensor],
    logits: Tensor,
    history: Tensor | None,
    *args: Any,
) -> Tensor:
    """`form` on the processed logits. `history` is padded with -1."""
    single, logits = len(logits.shape) == 1, ops.cast(logits, "float32")
    if single:
        logits, history = logits[None], None if history is None else history[None]
    params = rows.broadcast(params, logits)
    chain = Chain(params | tables, config.processors, None, logits.shape[1])
    if chain.changes_logits:
        ids = ops.zeros_like(logits[:, :1], "int32") - 1 if history is None else history
        context = Context(ops.maximum(ids, 0), ids >= 0, ids >= 0)
        logits = chain.apply(logits, chain.replay(context), context)
    found = form(config, Truncation(params), logits, history, *args)
    return found[0] if single else found


def _sample(
    config: SamplingConfig,
    truncation: Truncation,
    logits: Tensor,
    history: Tensor | None,
    words: Tensor | None,
) -> Tensor:
    noise = None
    if truncation.draws and (seeds := row_seeds(words, logits)) is not None:
        zeros = ops.zeros_like(seeds[:, 0])
        lengths = zeros if history is None else ops.sum(history >= 0, axis=-1)
        noise = Noise.at(make_keys(seeds, zeros), lengths)
    return config.chooser(truncation)(logits, noise)


def _distribution(
    config: SamplingConfig, truncation: Truncation, logits: Tensor, history: Any
) -> Tensor:
    return truncation.probabilities(logits)

"""`sample` and `distribution`: one step on the caller's logits, outside any loop."""

import functools
from collections.abc import Callable, Hashable

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.arguments.checks import complaint
from keras_samplers.backend import Mode
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding import rows, tensor_checks
from keras_samplers.decoding.batch import row_seeds
from keras_samplers.decoding.buckets import bucket
from keras_samplers.decoding.drivers import shared
from keras_samplers.decoding.programs import ProgramFamily
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.decoding.search.sampling import SamplingConfig
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.chain import Chain
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.noise import Noise, make_keys
from keras_samplers.logits.truncation import Truncation

# XLA takes a moment for each shape, and keeps memory. Only large rows pay that back.
_MIN_XLA_VOCAB_SIZE = 16384
_MAX_XLA_SHAPES = 16
# A history is padded to at least this length, so that one that grows seldom compiles.
_MIN_HISTORY_LENGTH = 256


# A user's `get_next_token` may call this through `super()`, inside AutoGraph.
@backend.without_autograph
def sample(strategy: Strategy, logits: object, history: object, seed: object) -> Tensor:
    """Implements `Sampler.sample`."""
    scores, history_ids = _read_inputs(strategy, logits, history)
    batch_size = scores.shape[0] if len(scores.shape) == 2 else 1
    seed_words = strategy.seed_words(seed, batch_size)
    return _run(strategy, _draw_tokens, scores, history_ids, seed_words)


def distribution(strategy: Strategy, logits: object, history: object) -> Tensor:
    """Implements `Sampler.distribution`."""
    if (hook := strategy.config.hook) is not None:
        raise TypeError(
            "`distribution` is unknown for a sampler that overrides "
            f"`get_next_token`. Received: sampler={hook.__qualname__}"
        )
    return _run(strategy, _probabilities, *_read_inputs(strategy, logits, history))


def _read_inputs(
    strategy: Strategy, logits: object, history: object
) -> tuple[Tensor, Tensor | None]:
    """Returns logits `[V]` or `[B, V]`, and any history as ids of the same rank."""
    if not isinstance(strategy.config, SamplingConfig):
        raise TypeError(
            "`sample` and `distribution` need a sampler that draws one token at a "
            f"time; use `decode` for a search. Received: sampler={strategy.config.name}"
        )
    scores = tensor_checks.numeric("logits", logits, "numbers")
    if not (backend.matches_shape(scores, (None,), (None, None)) and scores.shape[-1]):
        expected = "`[vocabulary]` or `[batch, vocabulary]`, the vocabulary size known"
        raise tensor_checks.wrong_shape("logits", scores, expected)
    # The user's processors see the history as it was given.
    round_up = not strategy.config.processors
    history_ids = _read_history(history, scores, round_up)
    strategy.check_ids(scores.shape[-1])
    return scores, history_ids


def _read_history(history: object, logits: Tensor, round_up: bool) -> Tensor | None:
    """Returns int32 ids that are padded with -1, or `None` for an empty history.

    With `round_up`, it is padded further, to one of a few lengths.
    """
    if history is None:
        return None
    *batch_shape, vocab_size = logits.shape
    ids = tensor_checks.numeric("history", history, "token ids, padded with -1")
    if not backend.matches_shape(ids, (*batch_shape, None)):
        raise tensor_checks.wrong_shape("history", ids, f"{(*batch_shape, 'length')}")
    length = ids.shape[-1]
    if length == 0:
        return None
    static_ids = backend.known_value(tensor_checks.integers("history", ids))
    if static_ids is not None:
        if ((static_ids < -1) | (static_ids >= vocab_size)).any():
            expected = f"ids below the vocabulary size, {vocab_size}, or -1"
            raise ValueError(complaint("history", expected, static_ids.tolist()))
        if round_up:
            padding = bucket(max(length, _MIN_HISTORY_LENGTH)) - length
            widths = [(0, 0)] * len(batch_shape) + [(0, padding)]
            ids = np.pad(static_ids.astype("int32"), widths, constant_values=-1)
    return ops.cast(ids, "int32")


def _run(
    strategy: Strategy,
    finish: Callable[..., Tensor],
    logits: Tensor,
    history: Tensor | None,
    *args: Tensor,
) -> Tensor:
    """Runs `_step` as a shared program. `finish` is its last part, and takes `args`."""
    config = strategy.config
    program = shared.program(strategy)
    shapes = *logits.shape, None if history is None else history.shape[-1]
    mode = strategy.mode
    if mode is None:
        xla_pays = logits.shape[-1] >= _MIN_XLA_VOCAB_SIZE and not config.runs_user_code
        mode = _xla_for_first_shapes(program.family, shapes) if xla_pays else Mode.GRAPH
    params = shared.params(strategy, program, mode, (finish, shapes))
    tables = shared.tables(strategy, mode)
    step = functools.partial(_step, finish, config)
    return program.run(finish, mode, step, params, tables, logits, history, *args)


def _xla_for_first_shapes(family: ProgramFamily, shapes: Hashable) -> Mode:
    """Chooses XLA for the first few shapes of a family, and then the plain graph."""
    if len(family.xla_shapes) < _MAX_XLA_SHAPES:
        family.xla_shapes.add(shapes)
    return Mode.XLA if shapes in family.xla_shapes else Mode.GRAPH


def _step(
    finish: Callable[..., Tensor],
    config: SearchConfig,
    params: dict[str, Tensor | int],
    tables: dict[str, Tensor],
    logits: Tensor,
    history: Tensor | None,
    *args: Tensor,
) -> Tensor:
    """Runs the processors on the logits, then `finish`. `history` is padded with -1."""
    is_single = len(logits.shape) == 1
    logits = ops.cast(logits, "float32")
    if is_single:
        logits = logits[None]
        history = None if history is None else history[None]
    params = rows.broadcast(params, logits)
    chain = Chain(params | tables, config.processors, None, logits.shape[1])
    if chain.changes_logits:
        ids = ops.zeros_like(logits[:, :1], "int32") - 1 if history is None else history
        context = Context(ops.maximum(ids, 0), ids >= 0, ids >= 0)
        logits = chain.apply(logits, chain.replay(context), context)
    output = finish(config, Truncation(params), logits, history, *args)
    return output[0] if is_single else output


def _draw_tokens(
    config: SamplingConfig,
    truncation: Truncation,
    logits: Tensor,
    history: Tensor | None,
    seed_words: Tensor | None,
) -> Tensor:
    noise = None
    if truncation.draws and (seeds := row_seeds(seed_words, logits)) is not None:
        zeros = ops.zeros_like(seeds[:, 0])
        lengths = zeros if history is None else ops.sum(history >= 0, axis=-1)
        noise = Noise.at(make_keys(seeds, zeros), lengths)
    return config.chooser(truncation)(logits, noise)


def _probabilities(
    config: SamplingConfig,
    truncation: Truncation,
    logits: Tensor,
    history: Tensor | None,
) -> Tensor:
    return truncation.probabilities(logits)

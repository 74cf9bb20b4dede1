"""Whisper's processors against the same rules in NumPy, written for whole histories."""

import numpy as np
from keras import ops

from keras_samplers.decoding.batch import to_tensors
from keras_samplers.logits.chain import Chain
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.processors.suppressed_tokens import SuppressedTokens
from keras_samplers.logits.processors.timestamps import Timestamps
from tests.support import array

END, START, NO_TIMESTAMPS, FIRST_TIME, VOCAB = 5, 6, 7, 8, 16
MAX_INITIAL = 2
SUPPRESSED, SUPPRESSED_FIRST = [1, 12], [2, 9]


def by_the_rules(logits, prompt, generated):
    scores = np.where(np.isnan(logits), -np.inf, logits)
    scores[SUPPRESSED + ([] if generated else SUPPRESSED_FIRST)] = -np.inf
    if NO_TIMESTAMPS in prompt:
        return scores
    scores[NO_TIMESTAMPS] = -np.inf
    times = [token for token in generated if token >= FIRST_TIME]
    if not generated:
        scores[:FIRST_TIME] = scores[FIRST_TIME + MAX_INITIAL + 1 :] = -np.inf
    elif generated[-1] < FIRST_TIME:
        scores[FIRST_TIME : times[-1] + 1] = -np.inf
    elif len(generated) == 1 or generated[-2] >= FIRST_TIME:
        scores[FIRST_TIME:] = -np.inf
    else:
        scores[:END] = scores[FIRST_TIME : times[-1]] = -np.inf
    if np.logaddexp.reduce(scores[FIRST_TIME:]) > scores[:FIRST_TIME].max():
        scores[:FIRST_TIME] = -np.inf
    return scores


def test_each_step_of_random_walks_follows_the_rules():
    rng = np.random.default_rng(0)
    rows, steps = 64, 8
    tables = Timestamps.batch_tables(END, NO_TIMESTAMPS, MAX_INITIAL)
    tables |= SuppressedTokens.batch_tables(SUPPRESSED, SUPPRESSED_FIRST, VOCAB)
    chain = Chain(to_tensors(tables, keep=int), (), None, VOCAB)
    token_ids = np.full((rows, 1 + steps), NO_TIMESTAMPS, "int32")
    token_ids[8:, 0] = START

    def context(length):
        history = np.broadcast_to(np.arange(1 + steps) < length, token_ids.shape).copy()
        generated = history & (np.arange(1 + steps) > 0)
        return to_tensors(Context(token_ids, history, generated))

    state = chain.init(context(1), lambda: context(1))
    for index in range(1, 1 + steps):
        logits = 2 * rng.normal(size=(rows, VOCAB)).astype("float32")
        logits[::3, [3, 10]] = np.nan
        histories = token_ids[:, :index].tolist()
        expected = [
            by_the_rules(row, ids[:1], ids[1:])
            for row, ids in zip(logits, histories, strict=True)
        ]
        scores = array(
            chain.apply(ops.convert_to_tensor(logits), state, context(index))
        )
        scores = np.where(np.isnan(scores), -np.inf, scores)
        np.testing.assert_array_equal(scores, expected)
        token_ids[:, index] = (scores + 2 * rng.gumbel(size=scores.shape)).argmax(-1)
        tokens = ops.convert_to_tensor(token_ids[:, index])
        state = chain.update(state, tokens, ops.ones(rows, "bool"))

"""A user's `LogitsProcessor` that keeps state for each row."""

import numpy as np
import pytest
from keras import ops

import keras_samplers as ks
from tests.logits import QUICKEST_MODE, TURNS_ON_JAX
from tests.support import array, decode
from tests.support.models import random_model, shared_generator
from tests.support.toys import Tables

pytestmark = TURNS_ON_JAX
PROMPTS = [[2], [5, 3, 4, 4]]


class Counting(ks.LogitsProcessor):
    """Subtracts 0.7 for each time that a token is in the history."""

    def init_state(self, context):
        seen = ops.one_hot(context.token_ids, 8)
        return {"n": ops.sum(ops.where(context.history_mask[..., None], seen, 0.0), 1)}

    def update_state(self, state, token_ids):
        state["n"] = state["n"] + ops.one_hot(token_ids, 8)
        return state

    def __call__(self, logits, context, state):
        return logits - 0.7 * state["n"]


class Recounting(ks.LogitsProcessor):
    def __call__(self, logits, context):
        return Counting()(logits, context, Counting().init_state(context))


SAMPLERS = {
    "top_p": lambda mode, **x: ks.TopPSampler(num_return_sequences=2, **x, **mode),
    "beams": lambda mode, **x: ks.GroupBeamSampler(4, 2, **x, **mode),
    "speculative": lambda mode, **x: ks.SpeculativeSampler(
        3, ks.GreedySampler(**x), **mode
    ),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_it_equals_one_that_rereads_the_history(name, mode):
    model = Tables.random(8)
    draft = Tables.random(8)
    draft.position[::3] = 0
    call = {"draft_next": draft.next, "seed": 1}
    with_state, expected, plain = (
        decode(SAMPLERS[name](flags, processors=x), model.next, PROMPTS, 7, **call)[0]
        for flags, x in (
            (mode, [Counting()]),
            (QUICKEST_MODE, [Recounting()]),
            (QUICKEST_MODE, None),
        )
    )
    assert with_state == expected != plain


def test_in_a_generator_whose_rows_come_and_go():
    model = shared_generator(random_model, 8)
    call = {"max_new_tokens": [2, 9, 5, 6]}
    with_state, expected = (
        model.generate(
            PROMPTS * 2, sampler=ks.GreedySampler(processors=[x]), batch_size=n, **call
        )
        for x, n in ((Counting(), 2), (Recounting(), 4))
    )
    assert with_state == expected


def test_one_step_replays_the_history(mode):
    sampler = ks.RandomSampler(processors=[Counting()], **mode)
    probabilities = array(sampler.distribution(np.zeros(8), [1, 1, 2, -1]))
    np.testing.assert_allclose(
        probabilities[:3] / probabilities[0], np.exp([0, -1.4, -0.7]), 1e-5
    )


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"init_state": lambda *_: 0.0}, "a row for each"),
        (
            {"update_state": lambda _, state, ids: {"n": ids}},
            "like the one it was given",
        ),
        ({"update_state": lambda *_: None}, "like the one it was given"),
        (
            {"__call__": lambda _, logits, context: logits},
            r"\(logits, context, state\)",
        ),
    ],
)
def test_a_faulty_one_is_named(methods, message):
    def run():
        sampler = ks.GreedySampler(processors=[type("Bad", (Counting,), methods)()])
        decode(sampler, Tables.random(8).next, PROMPTS, 2)

    with pytest.raises((TypeError, ValueError), match=f"(?s)(?=.*Bad).*{message}"):
        run()

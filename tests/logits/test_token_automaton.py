"""Bound constraints, in the direct calls of samplers."""

import itertools
import json
import pickle
import re

import numpy as np
import pytest
from scipy.special import log_softmax

import keras_samplers as ks
from keras_samplers.logits.logits_processor import Context
from tests.logits import QUICKEST_MODE, TURNS_ON_JAX
from tests.support import array, decode, toys

pytestmark = TURNS_ON_JAX
STOP, LENGTH = ks.FinishReason.STOP, ks.FinishReason.LENGTH
LETTERS = [None, None, b"a", b"b", b"c", b"d"]  # Id 1 is the stop.


def bound(pattern, tokens=LETTERS, stop=(1,)):
    return {"processors": [ks.Regex(pattern).bind(tokens, stop)]}


def spell(ids, tokens=LETTERS):
    return b"".join(tokens[i] or b"" for i in ids).decode()


def allowed(constraint, tokens, history, **mode):
    """Id 0 is the stop, and two ids lie beyond the tokenizer."""
    processor = constraint.bind([None, None, *map(str.encode, tokens)], [0])
    names = ["stop", "special", *tokens, "beyond", "beyond"]
    sampler = ks.RandomSampler(processors=[processor], **mode)
    probabilities = sampler.distribution(
        np.zeros(len(names)), [*map(names.index, history)]
    )
    return list(itertools.compress(names, array(probabilities)))


def test_every_way_to_spell_a_text_stays_open(mode):
    tokens = ["a", "b", "b,", "b,c", "b,d"]
    assert allowed(ks.Regex("ab,c"), tokens, ["a"], **mode) == ["b", "b,", "b,c"]


def test_the_stop_is_allowed_exactly_where_the_text_is_complete():
    choice = ks.Choice(["no", "none"])
    tokens = ["n", "o", "ne"]
    assert allowed(choice, tokens, ["n"]) == ["o"]
    assert allowed(choice, tokens, ["n", "o"]) == ["stop", "n", "ne"]
    assert allowed(choice, tokens, ["n", "o", "ne"]) == ["stop"]
    assert allowed(choice, tokens, ["o"]) == []


def test_the_mask_comes_before_the_cuts(mode):
    sampler = ks.RandomSampler(top_k=2, **bound("[ab]", LETTERS[:4]), **mode)
    probabilities = array(sampler.distribution([5.0, 4.0, 1.0, 0.0]))
    np.testing.assert_allclose(probabilities, [0, 0, 0.731, 0.269], atol=1e-3)


@pytest.mark.parametrize("cls", [ks.GreedySampler, ks.BeamSampler])
def test_an_object_closes_though_the_model_prefers_newlines(cls, mode):
    tokens = [None, b"\n", b" ", b'{"', b'a":', b"1", b"}"]
    processor = ks.JsonSchema({"const": {"a": 1}}).bind(tokens)
    sampler = cls(processors=[processor], min_new_tokens=9, **mode)
    model = toys.constant([9, 9, -9, 1, 1, 1, 1])
    new, result = decode(sampler, model, [[0], [0]], [12, 2])
    assert [spell(x[0], tokens) for x in new] == ['{"a":1}', '{"a":']
    assert array(result.finish_reasons).tolist() == [[STOP], [LENGTH]]


@pytest.mark.parametrize("cls", [ks.GreedySampler, ks.BeamSampler])
def test_a_text_that_must_be_empty_ends_at_once(cls):
    sampler = cls(**bound(""), **QUICKEST_MODE)
    new, result = decode(sampler, toys.constant(np.zeros(6)), [[2]], 3)
    assert (new, array(result.finish_reasons).item()) == ([[[]]], STOP)


@pytest.mark.parametrize(
    ("keywords", "text", "reason"),
    [
        ({"stop_sequences": [[2]]}, "aaa", STOP),
        ({"forced_last_token_id": 1, "steps": 3}, "aa", LENGTH),
        ({"forced_last_token_id": 1, "steps": 4}, "aaa", STOP),
        ({"forced_first_token_id": 0, "steps": 7}, "aaaaa", STOP),
        ({"stop_token_ids": [2]}, "aaa", STOP),
    ],
)
def test_no_stop_ends_an_incomplete_text(keywords, text, reason):
    keywords = dict(keywords)
    steps = keywords.pop("steps", 9)
    stop = keywords.pop("stop_token_ids", [1])
    sampler = ks.GreedySampler(**bound("a{3,5}"), **keywords, **QUICKEST_MODE)
    model = toys.constant([0, 0, 1, 0, 0, 0])
    new, result = decode(sampler, model, [[3]], steps, stop_token_ids=stop)
    assert (spell(new[0][0]), array(result.finish_reasons).item()) == (text, reason)


def test_the_state_rolls_back_under_speculation(mode):
    base = ks.GreedySampler(**bound("(ab|cd)"))
    sampler = ks.SpeculativeSampler(3, base, **mode)
    draft = toys.constant([0, 0, 2, 2, 1, 1])
    target = toys.constant([0, 0, 1, 3, 2, 1])
    new, _ = decode(sampler, target, [[0]], 6, draft_next=draft)
    assert spell(new[0][0]) == "cd"


def test_enough_beams_find_the_best_valid_texts(mode):
    pattern = "(ab|c)d?[ab]?"
    model = toys.Tables.random(6)

    def score(ids):
        steps = (model.logits([2, *ids[:i]]) for i in range(len(ids)))
        return sum(log_softmax(x)[token] for x, token in zip(steps, ids, strict=True))

    texts = (x for n in range(5) for x in itertools.product(range(2, 6), repeat=n))
    valid = [list(x) for x in texts if re.fullmatch(pattern, spell(x))]
    valid = [x if re.fullmatch("(ab|c)d?[ab]", spell(x)) else [*x, 1] for x in valid]
    sampler = ks.BeamSampler(
        12, length_penalty=0, num_return_sequences=12, **bound(pattern), **mode
    )
    new, _ = decode(sampler, model.next, [[2]], 6, stop_token_ids=[1])
    assert new[0] == sorted(valid, key=score, reverse=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda **x: ks.TopPSampler(0.9, seed=0, num_return_sequences=4, **x),
        lambda **x: ks.GroupBeamSampler(4, 2, num_return_sequences=4, **x),
        lambda processors, **x: ks.PromptLookupSampler(
            base_sampler=ks.RandomSampler(seed=0, processors=processors), **x
        ),
    ],
    ids=["top_p", "group_beam", "prompt_lookup"],
)
def test_stop_means_valid(make, mode):
    pattern = "(ab){1,2}c[cd]{0,2}"
    model = toys.Tables.random(6)
    sampler = make(**bound(pattern), **mode)
    new, result = decode(sampler, model.next, [[2, 3, 2], [5]], 9)
    assert (array(result.finish_reasons) == STOP).all()
    assert all(re.fullmatch(pattern, spell(x)) for sequences in new for x in sequences)


def test_a_search_outside_the_graph():
    search = ks.GreedySampler(**bound("db")).start([[2]], 5)
    tokens = []
    while not search.done:
        tokens += search.step(np.zeros((1, 6)))[0].tolist()
    assert spell(tokens) == "db"


def test_another_constraint_compiles_nothing(traces):
    model = toys.constant(np.zeros(6))
    answers = []
    for pattern in ("ab", "c{3}d"):
        answers += decode(ks.GreedySampler(**bound(pattern)), model, [[2]], 5)[0][0]
        traces.append("called")
    assert [*map(spell, answers)] == ["ab", "cccd"]
    assert traces[-2:] == ["called", "called"]


def test_a_processor_can_be_called_alone():
    ids = np.int32([[3, 2, 0]])
    positions = np.arange(3)[None]
    (processor,) = bound("ac")["processors"]
    logits = processor(
        np.zeros((1, 6), "float32"), Context(ids, positions < 2, positions == 1)
    )
    assert np.flatnonzero(array(logits) == 0).tolist() == [4]


def test_a_sampler_is_saved_with_its_constraint():
    sampler = ks.GreedySampler(**bound("c?"))
    config = json.loads(json.dumps(ks.serialize(sampler)))
    for copy in (ks.deserialize(config), pickle.loads(pickle.dumps(sampler))):
        assert array(
            copy.sample([[9, 1, 9, 9, 2, 9], [9, 2, 9, 9, 1, 9]])
        ).tolist() == [4, 1]


def test_bad_arguments():
    with pytest.raises(TypeError, match="the `bytes` of each id"):
        ks.Regex("a").bind(["a"], [0])
    with pytest.raises(ValueError, match="at most one constraint"):
        ks.GreedySampler(processors=bound("a")["processors"] * 2)

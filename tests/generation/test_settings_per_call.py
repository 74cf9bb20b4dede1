"""`sampler=` on a call, and a sampler for each prompt."""

import functools
import inspect

import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.generation.runner import Runner
from keras_samplers.logits import truncation
from tests.support import array, new_tokens
from tests.support.models import (
    FEW_STEPS,
    Letters,
    alphabet,
    generator,
    random_model,
    shared_generator,
    table_model,
)

MIX = [
    ks.GreedySampler(repetition_penalty=1.4),
    ks.RandomSampler(temperature=1.5, banned_token_ids=[3, 4]),
    ks.TopKSampler(3, no_repeat_ngram_size=2),
    ks.TopKSampler(500, logit_bias={5: 1.0}),
    ks.TopPSampler(0.6, min_new_tokens=4, stop_sequences=[[7], [8, 9]]),
    ks.TopPSampler(0.8, 9, temperature=0),
    ks.MinPSampler(0.2, frequency_penalty=0.7, banned_sequences=[[2, 2]]),
    ks.RandomSampler(top_p=0.9, typical_p=0.6, presence_penalty=-0.3),
]
MIX_PROMPTS = [[2 + i] * (1 + i % 3) for i in range(len(MIX))]
MIX_CALL = {"max_new_tokens": 8, "stop_token_ids": [1]}


@pytest.fixture
def batches(monkeypatch):
    """The prompts of each batch that is run."""
    started = []
    start = Runner.start

    def noted(runner, scheduled, *args, **kwargs):
        started.append(sorted(scheduled.prompt_indices.tolist()))
        return start(runner, scheduled, *args, **kwargs)

    monkeypatch.setattr(Runner, "start", noted)
    return started


def test_a_calls_sampler_leaves_the_compiled_one_alone():
    model = shared_generator(alphabet, tokenizer=Letters)
    compiled = model.sampler
    skipping = ks.GreedySampler(logit_bias={9: 99})
    assert model.generate("a", 3, sampler=skipping) == "ahh"
    assert "".join(model.stream("a", 3, sampler=ks.serialize(skipping))) == "ahh"
    assert array(model.decode("a", 2, sampler=skipping).token_ids).tolist() == [
        [[2, 9]]
    ]
    assert model.sampler is compiled
    assert model.generate("a", 3) == "abc"


@functools.cache
def tokens_alone(row):
    """The new tokens of one row of the mix, from a call of its own."""
    model = shared_generator(random_model, 40, run_eagerly=True)
    prompt = MIX_PROMPTS[row]
    result = model.decode(prompt, sampler=MIX[row], seed=[row], **MIX_CALL)
    return new_tokens(result, [prompt])[0]


@pytest.mark.turns(3)
@pytest.mark.parametrize("rotation", [0, 3, 5])
def test_a_mixed_batch_gives_each_row_what_it_gets_alone(rotation, mode, batches):
    rows = np.roll(range(len(MIX)), rotation).tolist()
    prompts = [MIX_PROMPTS[row] for row in rows]
    samplers = [MIX[row] for row in rows]
    model = shared_generator(random_model, 40, **mode)
    together = model.decode(prompts, sampler=samplers, seed=rows, **MIX_CALL)
    assert batches == [sorted(rows)]
    assert new_tokens(together, prompts) == [tokens_alone(row) for row in rows]


def test_greedy_top_k_and_uncut_rows_each_follow_their_own_rule():
    samplers = [ks.RandomSampler(temperature=0), ks.TopKSampler(2), "random"] * 3000
    model = generator(table_model([[1, 1, 0]] * 3), **FEW_STEPS)
    answers = model.generate([[0]] * 9000, 2, sampler=samplers, seed=0, batch_size=9000)
    tokens = np.array(answers)[:, 1].reshape(-1, 3)
    shares = [np.bincount(column, minlength=3) / 3000 for column in tokens.T]
    expected = [[1, 0, 0], [0.5, 0.5, 0], [0.422, 0.422, 0.155]]
    np.testing.assert_allclose(shares, expected, atol=0.03)
    assert (shares[0][0], shares[1][2]) == (1, 0)


def test_other_mixes_run_in_groups_and_answer_in_their_own_form(batches):
    model = shared_generator(random_model, tokenizer=Letters, run_eagerly=True)
    samplers = [
        ks.BeamSampler(3, length_penalty=2),
        ks.TopPSampler(num_return_sequences=2),
        "greedy",
        ks.BeamSampler(3, length_penalty=-2, temperature=0.5),
        ks.PromptLookupSampler(base_sampler="top_k"),
    ]
    prompts = ["a", "bc", "d", "e", "ff"]
    call = {"max_new_tokens": 5}
    answers = model.generate(prompts, sampler=samplers, seed=[7] * 5, **call)
    assert batches == [[0, 3], [1], [2], [4]]
    assert answers == [
        model.generate(prompt, sampler=sampler, seed=[7], **call)
        for prompt, sampler in zip(prompts, samplers, strict=True)
    ]
    pieces = list(model.stream(prompts, sampler=samplers, seed=[7] * 5, **call))
    assert "".join(x[3] for x in pieces) == answers[3]
    assert ["".join(x[1][n] for x in pieces) for n in range(2)] == answers[1]
    with pytest.raises(ValueError, match=r"`decode`.*num_return_sequences=\[1, 2\]"):
        model.decode(prompts, sampler=samplers)


def test_without_a_seed_each_sampler_uses_its_own():
    model = generator(table_model(np.zeros((99, 99))), **FEW_STEPS)

    def call():
        samplers = [ks.RandomSampler(seed=1), ks.RandomSampler(seed=2)]
        return model.generate([[0], [0]], 4, sampler=samplers)

    first = call()
    assert first == call()
    assert first[0] == model.generate([0], 4, sampler=ks.RandomSampler(seed=1))
    assert first[0] != first[1]


def test_a_sweep_compiles_once_and_going_back_compiles_nothing(traces):
    model = generator(random_model(), ks.TopPSampler(repetition_penalty=1.1))
    first = model.generate([2], 5, seed=1)
    model.generate([2], 5, sampler="greedy")
    traces.clear()
    for x in np.linspace(0, 1, 6):
        sampler = model.sampler.replace(
            temperature=x, p=1 - x / 2, repetition_penalty=1 + x
        )
        model.generate([2], 5, sampler=sampler)
    model.compile(sampler="greedy")
    model.generate([2], 5)
    model.compile(sampler=ks.TopPSampler(repetition_penalty=1.1))
    model.model.compile("sgd", "mse")
    assert model.generate([2], 5, seed=1) == first
    assert not traces


@pytest.mark.parametrize(
    ("sampler", "error", "message"),
    [
        (["greedy"], ValueError, "Received: 1 samplers for 2 prompts"),
        ([], ValueError, "Received: 0 samplers for 2 prompts"),
        (["greedy", None], TypeError, "Received: sampler=None"),
        (["greedy", "nucleus"], ValueError, "Unknown sampler"),
        (["greedy", "speculative"], ValueError, "needs a draft model"),
        (["greedy", ks.TopKSampler(banned_token_ids=[16])], ValueError, "the id 16"),
    ],
)
@pytest.mark.parametrize("method", ["generate", "decode", "stream"])
def test_a_bad_list_is_named_before_any_work(method, sampler, error, message, batches):
    with pytest.raises(error, match=message):
        getattr(shared_generator(alphabet), method)([[2], [3]], sampler=sampler)
    assert not batches


def test_at_most_nine_frames_lead_from_generate_to_the_token(monkeypatch):
    """It leaves out `backend/` and `Program.run`, which only compile or loop."""
    frames = []
    draw = truncation.draw

    def noted(*args):
        ours = [x for x in inspect.stack() if "keras_samplers" in x.filename]
        tracing = ("/backend/", "programs.py", "/tests/")
        frames[:] = [
            x.function for x in ours if not any(t in x.filename for t in tracing)
        ]
        return draw(*args)

    monkeypatch.setattr(truncation, "draw", noted)
    generator(alphabet(), "top_p", run_eagerly=True).generate([2], 2)
    assert frames[-1] == "generate"
    assert len(frames) + 1 <= 9


def test_a_stop_string_is_found_whatever_the_draft_says():
    model = generator(alphabet(), "speculative", Letters(), draft_model=random_model())
    assert model.generate("a", stop_strings="de") == "abc"

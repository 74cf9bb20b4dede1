"""`sampler=` on a call, and a sampler for each prompt."""

import inspect

import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.logits import truncation
from keras_samplers.models.runner import Runner
from tests.support import array, new_tokens
from tests.support.models import Letters, alphabet, generator, random_model, table_model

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


@pytest.fixture
def batches(monkeypatch):
    """The prompts of each batch that is run."""
    found, start = [], Runner.start

    def noted(runner, scheduled, *args, **kwargs):
        found.append(sorted(scheduled.numbers.tolist()))
        return start(runner, scheduled, *args, **kwargs)

    monkeypatch.setattr(Runner, "start", noted)
    return found


def test_a_calls_sampler_leaves_the_compiled_one_alone():
    made = generator(alphabet(), tokenizer=Letters())
    skipping, compiled = ks.GreedySampler(logit_bias={9: 99}), made.sampler
    assert made.generate("a", 3, sampler=skipping) == "ahh"
    assert "".join(made.stream("a", 3, sampler=ks.serialize(skipping))) == "ahh"
    assert array(made.decode("a", 2, sampler=skipping).token_ids).tolist() == [[[2, 9]]]
    assert made.sampler is compiled
    assert made.generate("a", 3) == "abc"


@pytest.mark.some(2)
def test_a_mixed_batch_gives_each_row_what_it_gets_alone(mode, batches):
    model, call = random_model(40), {"max_new_tokens": 8, "stop_token_ids": [1]}
    prompts = [[2 + i] * (1 + i % 3) for i in range(len(MIX))]
    together = generator(model, **mode).decode(
        prompts, sampler=MIX, seed=range(len(MIX)), **call
    )
    assert batches == [list(range(len(MIX)))]
    alone = generator(model, run_eagerly=True)
    for i, (prompt, found) in enumerate(
        zip(prompts, new_tokens(together, prompts), strict=True)
    ):
        own = alone.decode(prompt, sampler=MIX[i], seed=[i], **call)
        assert found == new_tokens(own, [prompt])[0]


def test_greedy_top_k_and_uncut_rows_each_follow_their_own_rule():
    samplers = [ks.RandomSampler(temperature=0), ks.TopKSampler(2), "random"] * 3000
    found = generator(table_model([[1, 1, 0]] * 3)).generate(
        [[0]] * 9000, 2, sampler=samplers, seed=0, batch_size=9000
    )
    tokens = np.array(found)[:, 1].reshape(-1, 3)
    shares = [np.bincount(column, minlength=3) / 3000 for column in tokens.T]
    expected = [[1, 0, 0], [0.5, 0.5, 0], [0.422, 0.422, 0.155]]
    np.testing.assert_allclose(shares, expected, atol=0.03)
    assert (shares[0][0], shares[1][2]) == (1, 0)


def test_other_mixes_run_in_groups_and_answer_in_their_own_form(batches):
    made = generator(random_model(), tokenizer=Letters(), run_eagerly=True)
    samplers = [
        ks.BeamSampler(3, length_penalty=2),
        ks.TopPSampler(num_return_sequences=2),
        "greedy",
        ks.BeamSampler(3, length_penalty=-2, temperature=0.5),
        ks.PromptLookupSampler(base_sampler="top_k"),
    ]
    prompts, call = ["a", "bc", "d", "e", "ff"], {"max_new_tokens": 5}
    found = made.generate(prompts, sampler=samplers, seed=[7] * 5, **call)
    assert batches == [[0, 3], [1], [2], [4]]
    assert found == [
        made.generate(prompt, sampler=sampler, seed=[7], **call)
        for prompt, sampler in zip(prompts, samplers, strict=True)
    ]
    pieces = list(made.stream(prompts, sampler=samplers, seed=[7] * 5, **call))
    assert "".join(x[3] for x in pieces) == found[3]
    assert ["".join(x[1][n] for x in pieces) for n in range(2)] == found[1]
    with pytest.raises(ValueError, match=r"`decode`.*num_return_sequences=\[1, 2\]"):
        made.decode(prompts, sampler=samplers)


def test_without_a_seed_each_sampler_uses_its_own():
    made = generator(table_model(np.zeros((99, 99))))

    def call():
        samplers = [ks.RandomSampler(seed=1), ks.RandomSampler(seed=2)]
        return made.generate([[0], [0]], 9, sampler=samplers)

    first = call()
    assert first == call()
    assert first[0] == made.generate([0], 9, sampler=ks.RandomSampler(seed=1))
    assert first[0] != first[1]


def test_a_sweep_compiles_once_and_going_back_compiles_nothing(traces):
    made = generator(random_model(), ks.TopPSampler(repetition_penalty=1.1))
    first = made.generate([2], 5, seed=1)
    made.generate([2], 5, sampler="greedy")
    traces.clear()
    for x in np.linspace(0, 1, 6):
        sampler = made.sampler.replace(
            temperature=x, p=1 - x / 2, repetition_penalty=1 + x
        )
        made.generate([2], 5, sampler=sampler)
    made.compile(sampler="greedy")
    made.generate([2], 5)
    made.compile(sampler=ks.TopPSampler(repetition_penalty=1.1))
    made.model.compile("sgd", "mse")
    assert made.generate([2], 5, seed=1) == first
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
        getattr(generator(alphabet()), method)([[2], [3]], sampler=sampler)
    assert not batches


def test_at_most_nine_frames_lead_from_generate_to_the_token(monkeypatch):
    """Less those that only compile or loop, which are `backend/` and `Program.run`."""
    frames, draw = [], truncation.draw

    def noted(*args):
        own = [x for x in inspect.stack() if "keras_samplers" in x.filename]
        tracing = ("/backend/", "programs.py", "/tests/")
        frames[:] = [
            x.function for x in own if not any(t in x.filename for t in tracing)
        ]
        return draw(*args)

    monkeypatch.setattr(truncation, "draw", noted)
    generator(alphabet(), "top_p", run_eagerly=True).generate([2], 2)
    assert frames[-1] == "generate"
    assert len(frames) + 1 <= 9


def test_a_stop_string_is_found_whatever_the_draft_says():
    made = generator(alphabet(), "speculative", Letters(), draft_model=random_model())
    assert made.generate("a", stop_strings="de") == "abc"

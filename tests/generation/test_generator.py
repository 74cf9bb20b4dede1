"""`Generator` around a user's own Keras model."""

import keras
import numpy as np
import pytest

import keras_samplers as ks
from tests.support import array, new_tokens, oracle
from tests.support.models import (
    FEW_STEPS,
    Letters,
    alphabet,
    generator,
    random_model,
    shared_generator,
    table_model,
)

PROMPTS = [[2, 3], [4, 5, 6, 7, 8], [9], [3, 3, 3], [12, 2]]


@pytest.fixture
def letters():
    return shared_generator(alphabet, tokenizer=Letters)


def test_greedy_equals_a_python_loop(mode):
    model = shared_generator(random_model, **mode)

    class Plain:
        def logits(self, ids):
            return array(model(np.array([ids])))[0, -1]

    answers = model.generate(PROMPTS[:3], max_new_tokens=5)
    assert answers == [p + oracle.greedy(Plain(), p, 5) for p in PROMPTS[:3]]


def test_outputs_take_the_form_of_the_inputs(letters):
    assert letters.generate("ab", max_new_tokens=2) == "abcd"
    assert letters.generate(["ab", "l"], max_new_tokens=4) == ["abcdef", "lmn"]
    assert letters.generate([2, 3], max_new_tokens=1) == [2, 3, 4]
    assert letters.generate(np.array([[2], [15]]), 3) == [[2, 3, 4], [15, 1]]
    assert letters.generate(np.array(["a", "b"]), 2) == ["ab", "bc"]
    assert letters.generate([]) == []


def test_strip_prompt(letters):
    answers = letters.generate(["ab", "l"], max_new_tokens=3, strip_prompt=True)
    assert answers == ["cde", "mn"]
    result = letters.decode(["ab", "m"], max_new_tokens=3, strip_prompt=True)
    assert array(result.token_ids)[:, 0, :3].tolist() == [[4, 5, 6], [15, 1, 0]]
    assert array(result.lengths).tolist() == [[3], [2]]


def test_a_dict_keeps_its_buffer(letters):
    inputs = {"token_ids": [[2, 0, 0, 0], [0, 15, 0, 0]], "padding_mask": np.eye(2, 4)}
    answers = letters.generate(inputs)
    assert answers["token_ids"].tolist() == [[2, 3, 4, 5], [0, 15, 1, 0]]
    assert answers["padding_mask"].tolist() == [[1, 1, 1, 1], [0, 1, 1, 0]]


def test_the_tighter_limit_wins(letters):
    assert letters.generate(["a", "abc"], 4, max_new_tokens=2) == ["abc", "abcd"]
    assert letters.generate(["a", "b"], max_new_tokens=[0, 2]) == ["a", "bcd"]
    assert letters.generate("abc", max_length=3) == "abc"


def test_with_no_limit_256_tokens_within_the_context(letters):
    assert len(letters.generate([2, 3], stop_token_ids=None)) == 258
    assert generator(alphabet(length=5)).generate([2, 3]) == [2, 3, 4, 5, 6]


def test_several_sequences_come_as_a_list_per_prompt():
    model = shared_generator(alphabet, tokenizer=Letters, **FEW_STEPS)
    twice = ks.GreedySampler(num_return_sequences=2)
    assert model.generate("a", 2, sampler=twice) == ["ab", "ab"]
    assert model.generate(["a", "b"], 2, sampler=twice) == [["ab", "ab"], ["bc", "bc"]]


@pytest.mark.parametrize("seed", [3, [5, 4, 3, 2, 1]], ids=["one", "each"])
def test_batching_changes_no_token(seed):
    model = shared_generator(random_model)
    call = {"sampler": "top_p", "max_new_tokens": 6, "seed": seed}
    whole = model.decode(PROMPTS, **call)
    split = model.decode(PROMPTS, **call, batch_size=2, verbose=0)
    assert array(whole.token_ids).shape == (5, 1, 11)
    assert new_tokens(split, PROMPTS) == new_tokens(whole, PROMPTS)
    np.testing.assert_allclose(array(split.scores), array(whole.scores), atol=1e-4)


def test_the_samplers_seed_advances_between_calls():
    model = generator(random_model())

    def calls():
        model.compile(sampler=ks.RandomSampler(seed=1))
        return [model.generate([2], 20) for _ in range(2)]

    first, second = calls()
    assert first != second
    assert calls() == [first, second]


def test_a_progress_bar_shows_only_on_long_work(letters, capsys):
    letters.generate(["a"] * 4, 3)
    assert not capsys.readouterr().out
    letters.generate(["a"] * 4, 3, batch_size=2)
    assert "4/4" in capsys.readouterr().out
    letters.generate(["a"] * 4, 3, batch_size=2, verbose=0)
    assert not capsys.readouterr().out


def test_a_dead_end_warns_and_spares_the_other_rows():
    table = 30 * np.eye(6, k=1)
    table[5] = np.nan
    with pytest.warns(UserWarning, match=r"prompts \[1\] ended early"):
        answers = generator(table_model(table)).generate([[1], [4]], max_new_tokens=3)
    assert answers == [[1, 2, 3, 4], [4, 5]]


def test_compile_flags_win_unless_left_alone():
    calls = []

    class Watched(keras.Model):
        def call(self, ids):
            calls.append(ids)
            return keras.ops.one_hot(ids, 4)

    for flags, expected in [({}, True), ({"jit_compile": False}, False)]:
        model = generator(Watched(), ks.GreedySampler(run_eagerly=True), **flags)
        model.generate([2], 3)
        calls.clear()
        model.generate([2], 3)  # Only eager code calls the model again.
        assert bool(calls) is (expected or keras.config.backend() == "torch")


def test_a_model_may_take_a_dict_with_a_mask():
    ids = keras.Input((None,), dtype="int32", name="token_ids")
    mask = keras.Input((None,), dtype="int32", name="padding_mask")
    counts = keras.ops.cumsum(mask, axis=1) + ids * 0
    model = keras.Model(
        {"token_ids": ids, "padding_mask": mask}, keras.ops.one_hot(counts, 8)
    )
    assert generator(model).generate([7, 7], 5) == [7, 7, 2, 3, 4]


def test_fit_trains_the_wrapped_model():
    wrapped = table_model(np.zeros((16, 16)))
    model = ks.Generator(wrapped, Letters())
    model.compile(keras.optimizers.Adam(0.3), sampler="greedy")
    model.generate("a", 4)
    model.fit(["ace$", "bdfh$"], epochs=15, verbose=0)
    assert model.generate(["a", "b"]) == ["ace", "bdfh"]
    assert array(wrapped(np.array([[2]]))).argmax() == 4
    assert model.evaluate(np.array([[2, 4]]), np.array([[4, 6]]), verbose=0) < 0.1


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("trained", [False, True])
def test_save_keeps_weights_sampler_and_mode(trained, tmp_path):
    sampler = ks.TopPSampler(0.7, temperature=2)
    model = generator(random_model(), sampler, run_eagerly=True)
    sample = (np.array([[2, 3]]), np.array([[3, 4]]))
    if trained:
        model.fit(*sample, verbose=0)
    model.save(tmp_path / "model.keras")
    expected = model.generate([2], 4, seed=1)
    for compile in (False, True):
        loaded = keras.saving.load_model(tmp_path / "model.keras", compile=compile)
        assert loaded.sampler.get_config() == sampler.get_config()
        assert loaded.run_eagerly
        np.testing.assert_equal(loaded.get_weights(), model.get_weights())
        assert loaded.generate([2], 4, seed=1) == expected
        loaded.fit(*sample, verbose=0)
        assert int(array(loaded.optimizer.iterations)) == 1 + (trained and compile)
        assert loaded.sampler.p == 0.7


def test_a_tokenizer_that_keras_cannot_save_is_named(letters, tmp_path):
    with pytest.raises(TypeError, match="`tokenizer` must be a Keras object"):
        letters.save(tmp_path / "model.keras")


@pytest.mark.parametrize(
    ("inputs", "arguments", "error", "message"),
    [
        ("", {}, ValueError, "at least one token.*prompt 0 is empty"),
        ([[2], []], {}, ValueError, "prompt 1 is empty"),
        ("abcd", {"max_length": 3}, ValueError, "`max_length`, 3.*has 4 tokens"),
        ([2, 16], {}, ValueError, "from 0 to 15.*id=16"),
        ([[2, -1]], {}, ValueError, "token ids"),
        ([[2.5]], {}, TypeError, "token ids"),
        ([[[2]]], {}, TypeError, "token ids"),
        (["a", [2]], {}, TypeError, "text, token ids"),
        (None, {}, TypeError, "Received: inputs=None"),
        ("\ud800", {}, ValueError, "valid Unicode"),
        ({"ids": [[2]]}, {}, ValueError, "a dict with 'token_ids'"),
        ({"token_ids": [2], "padding_mask": [1]}, {}, ValueError, r"shape=\(1,\)"),
        ("a", {"max_length": 0}, ValueError, "Received: max_length=0"),
        ("a", {"max_new_tokens": -1}, ValueError, "Received: max_new_tokens=-1"),
        ("a", {"stop_token_ids": "end"}, ValueError, "Received: stop_token_ids='end'"),
        ("a", {"stop_token_ids": [99]}, ValueError, "below the vocabulary size, 16"),
        ("a", {"max_new_tokens": 10**9}, ValueError, "at most 1048576 tokens"),
        ("a", {"batch_size": 0}, ValueError, "Received: batch_size=0"),
        ("a", {"seed": [1, 2]}, ValueError, "one for each prompt"),
        ("a", {"verbose": "loud"}, ValueError, "Received: verbose='loud'"),
    ],
)
def test_bad_input_is_named(letters, inputs, arguments, error, message):
    with pytest.raises(error, match=message):
        letters.generate(inputs, **arguments)


def test_bad_models_and_missing_parts_are_named():
    with pytest.raises(TypeError, match=r"not text.*no tokenizer"):
        ks.Generator(alphabet()).generate("a")
    with pytest.raises(ValueError, match="the model's context, 2"):
        ks.Generator(alphabet(length=2)).generate([2, 3, 4])
    with pytest.raises(TypeError, match=r"use `Generator\.from_preset`"):
        ks.Generator("gpt2")
    with pytest.raises(TypeError, match="Received: tokenizer='gpt2'"):
        ks.Generator(alphabet(), "gpt2")
    with pytest.raises(ValueError, match="Unknown sampler"):
        generator(alphabet(), "nucleus")
    pooled = keras.Sequential([alphabet(), keras.layers.GlobalMaxPooling1D()])
    with pytest.raises(ValueError, match=r"\[batch, length, vocabulary\].*\(1, 16\)"):
        ks.Generator(pooled).generate([2])

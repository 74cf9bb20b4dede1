import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops

import keras_samplers as ks
from keras_samplers import cli
from keras_samplers.models.export import litert
from tests.support import array
from tests.support.exports import (
    assert_same,
    compiled,
    exported,
    inputs_for,
    interpreted,
    stepwise,
)
from tests.support.models import (
    FAMILIES,
    alphabet,
    family,
    generator,
    random_model,
    table_model,
)

slow, hub = pytest.mark.slow, pytest.mark.hub
PROMPTS = [[5, 9, 14], [7, 12, 3, 10, 11]]
KEYWORDS = {
    "repetition_penalty": 1.3,
    "presence_penalty": 0.2,
    "no_repeat_ngram_size": 2,
    "min_new_tokens": 2,
    "logit_bias": {4: 1.0},
    "banned_token_ids": [3],
    "banned_sequences": [[4, 4]],
    "stop_sequences": [[9, 4]],
}


def assert_equals_decode(made, folder, length=12):
    file = exported(made, folder, length)
    for prompts, seeds in [(PROMPTS, [3, -4]), (PROMPTS[1:], [5])]:
        expected = made.decode(prompts, length, stop_token_ids=[1], seed=seeds)
        assert_same(file["generate"](**inputs_for(prompts, length, seeds)), expected)
    inputs, other = (
        inputs_for(prompts, length, seeds),
        compiled(folder / "model.tflite"),
    )
    assert_same(other["generate"](**inputs), expected)
    for one, two in zip(stepwise(file, inputs), stepwise(other, inputs), strict=True):
        for name in one:
            np.testing.assert_allclose(one[name], two[name], atol=1e-4, err_msg=name)
    assert_same(one, expected)


@pytest.mark.parametrize(
    "sampler",
    [
        ks.TopPSampler(num_return_sequences=2, **KEYWORDS),
        *(
            pytest.param(ks.get(x), marks=slow)
            for x in ("greedy", "random", "top_k", "min_p")
        ),
        pytest.param(ks.BeamSampler(3, num_return_sequences=2, **KEYWORDS), marks=slow),
        pytest.param(ks.GroupBeamSampler(4, 2), marks=slow),
        pytest.param(ks.PromptLookupSampler(2, base_sampler="top_k"), marks=slow),
        pytest.param(ks.SpeculativeSampler(2, "top_p"), marks=slow),
    ],
    ids=lambda sampler: type(sampler).__name__,
)
@pytest.mark.some(3)
def test_the_file_gives_what_decode_gives(sampler, tmp_path):
    draft = random_model(seed=1) if isinstance(sampler, ks.SpeculativeSampler) else None
    made = generator(random_model(), sampler, draft_model=draft, run_eagerly=True)
    assert_equals_decode(made, tmp_path)


@hub
@slow
def test_contrastive_search_exports(tmp_path):
    made = generator(family("gpt2")[0], ks.ContrastiveSampler(3), run_eagerly=True)
    assert_equals_decode(made, tmp_path)


@hub
@slow
@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "rwkv7"])
@pytest.mark.some(2)
def test_each_family_exports(name, tmp_path):
    from tests.support import tiny_models as tiny

    sampler = ks.BeamSampler(2) if name in ("gpt2", "gemma3") else ks.TopKSampler()
    made = generator(family(name)[0], sampler, run_eagerly=True)
    file, inputs = exported(made, tmp_path), inputs_for(tiny.PROMPTS, 12, [3, 4])
    given = tiny.PROMPTS
    if "encoder_token_ids" in family(name)[1]:
        given, source = family(name)[1], inputs_for(tiny.SOURCES, 12, [])
        inputs |= {
            "encoder_token_ids": source["token_ids"],
            "encoder_lengths": source["prompt_lengths"],
        }
    assert_same(
        file["generate"](**inputs),
        made.decode(given, 12, stop_token_ids=[1], seed=[3, 4]),
    )


@hub
@slow
@pytest.mark.by_hand
def test_rwkv_exports_only_as_a_saved_model(tmp_path):
    made = generator(family("rwkv7")[0], run_eagerly=True)
    with pytest.raises(ValueError, match="Received: ops=TensorListReserve"):
        exported(made, tmp_path)
    made.export(tmp_path / "model", max_length=8)
    loaded = tf.saved_model.load(tmp_path / "model")
    found = loaded.generate(**inputs_for(PROMPTS, 8, [0, 0]))
    assert_same(found, made.decode(PROMPTS, 8))


@pytest.fixture(scope="module")
def letters(tmp_path_factory):
    """Counts up from an id below 8, and draws evenly after any other."""
    table = 30 * np.eye(16, k=1)
    table[8:] = np.arange(16) // 8 * 30
    return exported(
        generator(table_model(table), "random"), tmp_path_factory.mktemp("x"), 8
    )


def test_two_seeds_differ_and_one_repeats(letters):
    first, again, other = letters["generate"](**inputs_for([[9]] * 3, 8, [1, 1, 2]))[
        "token_ids"
    ]
    assert (first == again).all()
    assert (first != other).any()


def test_each_step_shows_one_more_token(letters):
    outputs = stepwise(letters, inputs_for([[2, 3]], 8, [0]))
    assert [x["lengths"].item() for x in outputs] == [2, 3, 4, 5, 6, 7, 8]
    assert outputs[2]["token_ids"][0, 0].tolist() == [2, 3, 4, 5, 0, 0, 0, 0]
    assert [x["finish_reasons"].item() for x in outputs] == [0] * 6 + [2]


def test_a_row_that_is_no_prompt_gets_no_tokens(letters):
    ids = np.full((6, 8), -1, "int32")
    ids[:, 0], ids[3], ids[4, 0], ids[5, 0] = 2, 5, 16, -3
    lengths = np.int32([1, 0, -2, 99, 1, 1])
    found = letters["generate"](token_ids=ids, prompt_lengths=lengths, seed=lengths)
    assert found["token_ids"][0, 0, :7].tolist() == list(range(2, 9))
    np.testing.assert_array_equal(found["token_ids"][1:, 0], ids[1:])
    assert found["lengths"][:, 0].tolist() == [8, 0, 0, 8, 1, 1]
    assert found["finish_reasons"][:, 0].tolist() == [2, 3, 3, 2, 3, 3]


@pytest.mark.slow
def test_a_saved_model_runs_without_this_package(tmp_path):
    made = generator(alphabet())
    for _ in range(2):  # The second replaces the first.
        made.export(tmp_path / "model", max_length=4, batch_size=1)
    script = (
        "import sys; sys.modules['keras_samplers'] = None; import tensorflow as tf;"
        "run = tf.saved_model.load('model').signatures['generate']; c = tf.constant;"
        "out = run(token_ids=c([[2, 0, 0, 0]]), prompt_lengths=c([1]), seed=c([0]));"
        "print(out['token_ids'].numpy().tolist())"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "[[[2, 3, 4, 5]]]\n"
    assert os.listdir(tmp_path) == ["model"]


def test_int8_keeps_bans_and_bias_exact(tmp_path):
    settings = {"banned_token_ids": range(5, 2000), "logit_bias": {0: -1e4, 3: 1e-3}}
    made = generator(table_model(np.zeros((2000, 2000))), ks.GreedySampler(**settings))
    found = exported(made, tmp_path, 4, quantize="int8")["generate"](
        **inputs_for([[7]], 4, [0])
    )
    assert found["token_ids"].tolist() == [[[7, 3, 3, 3]]]
    assert (tmp_path / "model.tflite").stat().st_size < 1.1 * 2000**2


@hub
@slow
def test_int8_stores_a_tied_embedding_once_and_survives_outliers(tmp_path):
    from keras_hub import models

    model = models.GPT2CausalLM(
        models.GPT2Backbone(30000, 1, 2, 128, 64, max_sequence_length=16)
    )
    table = model.backbone.token_embedding.embeddings
    rng = np.random.default_rng(0)
    weights = rng.normal(size=table.shape) * rng.uniform(0.01, 0.2, (30000, 1))
    # As in GPT-2: a channel that is huge, and has a like weight for every token.
    weights[:, 5], outlier = 0.01, np.arange(128) == 5
    table.assign(weights)
    model.backbone.layer_norm.set_weights([1 + 15 * outlier, 300 * outlier])
    made = generator(model, jit_compile=False)
    found = exported(made, tmp_path, quantize="int8")["generate"](
        **inputs_for(PROMPTS, 12, [0, 0])
    )
    assert (tmp_path / "model.tflite").stat().st_size < 1.5 * 30000 * 128
    expected = made.decode(PROMPTS, 12)
    np.testing.assert_allclose(
        found["token_log_probs"], array(expected.token_log_probs), atol=0.15
    )


class Exotic(keras.Model):
    def call(self, ids):
        return tf.math.erfinv(ops.one_hot(ids, 4) / 2)


def test_an_op_that_does_not_convert_is_named_and_the_old_file_stays(tmp_path):
    (tmp_path / "model.tflite").write_text("old")
    with pytest.raises(ValueError, match="Received: ops=Erfinv") as error:
        exported(generator(Exotic()), tmp_path)
    assert len(str(error.value)) < 300
    assert os.listdir(tmp_path) == ["model.tflite"]
    assert (tmp_path / "model.tflite").read_text() == "old"


def test_a_file_that_disagrees_with_the_model_is_not_kept(tmp_path, monkeypatch):
    model, convert = random_model(), litert.convert

    def convert_then_change_the_model(*args):
        model.set_weights(random_model(seed=1).get_weights())
        return convert(*args)

    monkeypatch.setattr(litert, "convert", convert_then_change_the_model)
    with pytest.raises(RuntimeError, match="disagrees with the live model"):
        exported(generator(model), tmp_path)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (
            {"format": "onnx"},
            ValueError,
            "'tf_saved_model', 'litert'. Received: format='onnx'",
        ),
        ({"max_length": None}, TypeError, "Received: max_length=None"),
        ({"max_length": 9}, ValueError, "context, 8. Received: max_length=9"),
        ({"batch_size": 0}, ValueError, "Received: batch_size=0"),
        ({"quantize": "int2"}, ValueError, "Received: quantize='int2'"),
        ({"target": "ios"}, ValueError, "Received: target='ios'"),
        ({"format": "tf_saved_model", "target": "web"}, ValueError, 'is "litert"'),
        ({"runtime_settings": "yes"}, TypeError, "Received: runtime_settings='yes'"),
        ({"constraint": "a+"}, TypeError, "Received: constraint='a"),
        ({"constraint": []}, TypeError, "Received: constraint=\\["),
        ({"constraint": ks.Regex("a")}, ValueError, "without a tokenizer"),
        (
            {"format": "tf_saved_model", "quantize": "int8"},
            ValueError,
            'format is "litert"',
        ),
        ({"filepath": "missing/new"}, FileNotFoundError, "Cannot write.*missing/new"),
        ({"filepath": "notes"}, IsADirectoryError, "it is a folder"),
        (
            {"filepath": "notes", "format": "tf_saved_model"},
            FileExistsError,
            "would be lost",
        ),
        ({"filepath": "notes/a", "format": "tf_saved_model"}, OSError, "it is a file"),
        ({"filepath": None}, TypeError, "Received: filepath=None"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(
    arguments, error, message, tmp_path, monkeypatch
):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(keras.export, "ExportArchive")
    with pytest.raises(error, match=message):
        generator(alphabet(8)).export(
            **{"filepath": "new", "format": "litert", "max_length": 8} | arguments
        )
    assert os.listdir(tmp_path) == ["notes"]


def test_a_missing_runtime_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    with pytest.raises(ImportError, match=r"\.\[litert\]"):
        exported(generator(alphabet()), tmp_path)


def test_the_command_exports(tmp_path, capsys):
    generator(alphabet()).save(tmp_path / "model.keras")
    path, flags = (
        tmp_path / "model.tflite",
        ["--max-length", "4", "--banned-token-ids", "4"],
    )
    assert (
        cli.main(
            [
                "export",
                str(path),
                "--model",
                str(tmp_path / "model.keras"),
                *flags,
                "--sampler",
                "greedy",
            ]
        )
        == 0
    )
    printed = capsys.readouterr()
    assert printed.out == f"{path}\n"
    assert "[2/4, at " in printed.err
    found = interpreted(path)["generate"](**inputs_for([[2]], 4, [0]))
    assert found["token_ids"].tolist() == [[[2, 3, 0, 1]]]

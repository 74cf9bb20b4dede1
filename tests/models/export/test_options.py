"""Runtime settings, constraints, the web target, quantizing and large files."""

import signal
import subprocess
import sys

import keras
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import keras_samplers as ks
from keras_samplers import _limits
from keras_samplers.models.export import litert, quantize
from tests import ROOT
from tests.support import array
from tests.support.exports import assert_same, compiled, exported, inputs_for, stepwise
from tests.support.models import family, generator, random_model, text_gpt2

slow, hub = pytest.mark.slow, pytest.mark.hub
OFF = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0, "max_new_tokens": 9}
PENALTIES = {
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
SETTINGS = [
    {},
    {"temperature": 0.0},
    {"top_k": 1},
    {"top_k": 4, "temperature": 1.5},
    {"top_k": 150, "top_p": 0.95, "temperature": 3.0},
    {"top_k": 10**6},
    {"top_p": 0.6, "repetition_penalty": 1.5, "max_new_tokens": 4},
    {"min_p": 0.2, "temperature": 0.7, "presence_penalty": 0.5},
    {"top_p": 0.8, "min_p": 0.05, "frequency_penalty": -0.5},
    {"max_new_tokens": 0},
]


def columns(rows, defaults):
    return {
        name: np.array([x.get(name, off) for x in rows], f"{type(off).__name__}32")
        for name, off in defaults.items()
    }


@pytest.fixture(scope="module")
def adjustable(tmp_path_factory):
    sampler = ks.TopKSampler(3, temperature=0.5, banned_token_ids=[3])
    made = generator(random_model(200), sampler, run_eagerly=True)
    return made, exported(made, tmp_path_factory.mktemp("x"), runtime_settings=True)


@pytest.mark.parametrize("rows", [SETTINGS, SETTINGS[:4], SETTINGS[6:]], ids=len)
def test_each_row_gets_what_decode_gives_for_its_settings(adjustable, rows):
    (made, file), seeds = adjustable, range(len(rows))
    samplers = [
        ks.RandomSampler(banned_token_ids=[3]).replace(
            **{k: x for k, x in row.items() if k != "max_new_tokens"}
        )
        for row in rows
    ]
    prompts, given = [[5, 9, 14]] * len(rows), columns(rows, OFF | PENALTIES)
    expected = made.decode(
        prompts,
        max_new_tokens=given["max_new_tokens"],
        stop_token_ids=[1],
        seed=seeds,
        sampler=samplers,
    )
    inputs = inputs_for(prompts, 12, seeds) | given
    assert_same(file["generate"](**inputs), expected)
    assert_same(stepwise(file, inputs)[-1], expected)


def test_a_value_out_of_range_ends_its_row_alone(adjustable):
    bad = {
        "temperature": [-0.1, np.nan, np.inf],
        "top_k": [-1],
        "top_p": [0.0, 1.01, np.nan],
        "min_p": [-0.1, 1.1],
        "repetition_penalty": [0.0, np.inf],
        "presence_penalty": [np.nan, -np.inf],
        "frequency_penalty": [np.inf],
        "max_new_tokens": [-1],
    }
    rows = [{}, *({name: x} for name, values in bad.items() for x in values)]
    found, alone = (
        adjustable[1]["generate"](
            **inputs_for([[5]] * len(x), 12, [0] * len(x)),
            **columns(x, OFF | PENALTIES),
        )
        for x in (rows, rows[:1])
    )
    assert found["finish_reasons"][1:].ravel().tolist() == [3] * (len(rows) - 1)
    assert found["lengths"][1:].max() == 1 < alone["lengths"].item()
    np.testing.assert_array_equal(found["token_ids"][:1], alone["token_ids"])


@slow
def test_beams_take_their_penalties(tmp_path):
    made = generator(random_model(), ks.BeamSampler(3), run_eagerly=True)
    file = exported(made, tmp_path, runtime_settings=True)
    rows = [{"length_penalty": 0.0}, {"length_penalty": 2.0, "repetition_penalty": 2.0}]
    given = columns(rows, PENALTIES | {"length_penalty": 1.0, "max_new_tokens": 10})
    samplers = [ks.BeamSampler(3, **x) for x in rows]
    assert_same(
        file["generate"](**inputs_for([[5, 9]] * 2, 12, [0, 0]), **given),
        made.decode([[5, 9]] * 2, 12, stop_token_ids=[1], sampler=samplers),
    )


@hub
@slow
def test_the_input_constraint_chooses_for_each_row(tmp_path):
    made = generator(text_gpt2(), "random", run_eagerly=True)
    rules = [ks.Regex("[0-9]{3}"), ks.Choice(["yes", "no"])]
    file = exported(made, tmp_path, constraint=rules, stop_token_ids="auto")
    prompts, seeds = [[5, 9]] * 5, range(5)
    choices = np.int32([1, -1, 0, 2, -2])
    found = file["generate"](**inputs_for(prompts, 12, seeds), constraint=choices)
    own = [rules[1], None, rules[0]]
    expected = made.decode(prompts[:3], 12, seed=seeds[:3], constraint=own)
    assert_same({name: x[:3] for name, x in found.items()}, expected)
    assert found["finish_reasons"].ravel().tolist() == [1, 2, 1, 3, 3]


@slow
def test_a_bound_constraint_among_the_processors_exports(tmp_path):
    letters = [None, None, *(bytes([97 + i]) for i in range(14))]
    rule = ks.Regex("(ab|cd){2}").bind(letters, stop_token_ids=[1])
    made = generator(
        random_model(), ks.RandomSampler(processors=[rule]), run_eagerly=True
    )
    found = exported(made, tmp_path)["generate"](**inputs_for([[5]], 12, [4]))
    assert_same(found, made.decode([[5]], 12, stop_token_ids=[1], seed=[4]))
    assert found["lengths"].item() == 5


@hub
@slow
@pytest.mark.parametrize("sampler", ["top_k", ks.BeamSampler(2, min_new_tokens=70)])
@pytest.mark.some(1)
def test_the_cache_grows_through_a_long_text(sampler, tmp_path):
    made = generator(text_gpt2(), sampler, jit_compile=False)
    file, prompts = (
        exported(made, tmp_path, 90),
        [list(range(5, 25)), list(range(3, 60))],
    )
    expected = made.decode(prompts, 90, stop_token_ids=[1], seed=[1, 2])
    inputs = inputs_for(prompts, 90, [1, 2])
    assert_same(file["generate"](**inputs), expected)
    assert_same(stepwise(file, inputs)[-1], expected)
    loaded = ks.load_litert(tmp_path / "model.tflite")
    assert_same(vars(loaded.decode(prompts, 90, seed=[1, 2])), expected)
    assert array(expected.lengths).max() == 90


@slow
def test_a_file_for_the_web_has_fixed_shapes_and_no_booleans(tmp_path):
    made = generator(random_model(), ks.BeamSampler(2), run_eagerly=True)
    file = exported(made, tmp_path, target="web")
    for runner in file.values():
        for x in (runner.get_input_details() | runner.get_output_details()).values():
            assert x["dtype"] in (np.int32, np.float32)
            assert -1 not in x["shape_signature"]
    found = stepwise(compiled(tmp_path / "model.tflite"), inputs_for([[5]], 12, [0]))
    assert_same(found[-1], made.decode([[5]], 12, stop_token_ids=[1]))


@pytest.mark.parametrize(("bits", "error"), [(8, 0.008), (4, 0.1)])
def test_rounding_is_as_fine_as_its_bits_allow(bits, error):
    rng = np.random.default_rng(0)
    matrix = (rng.normal(size=(1100, 64)) * rng.uniform(0.01, 9, (1100, 1))).astype("f")
    matrix[3] = 0
    values, scales = quantize.quantized(matrix, bits)
    if bits == 4:
        halves = np.stack([values % 16, values // 16], -1).reshape(matrix.shape)
        values, scales = (halves.astype(int) + 8) % 16 - 8, scales.repeat(32, axis=1)
    back = values * scales.astype("float32").reshape(1100, -1)
    assert np.linalg.norm(back - matrix) < error * np.linalg.norm(matrix)
    assert not back[3].any()


@slow
def test_int4_is_exact_on_weights_that_it_can_hold(tmp_path):
    """Off the fast path, with a lookup of ids `[B, T]`."""
    layers = keras.layers.Embedding(4096, 64), keras.layers.Dense(4096, use_bias=False)
    model = keras.Sequential([keras.Input((None,), dtype="int32"), *layers])
    rng = np.random.default_rng(0)
    tables = rng.integers(-8, 8, (2, 4096, 64)) / 16
    tables[..., ::32] = -0.5
    model.set_weights([tables[0], tables[1].T])
    file = exported(generator(model), tmp_path, 3, quantize="int4")
    found = file["generate"](**inputs_for([[7, 9]], 3, [0]))
    logits = tables[1] @ tables[0][9]
    assert found["token_ids"][0, 0, 2] == logits.argmax()
    expected = logits.max() - np.log(np.exp(logits).sum())
    np.testing.assert_allclose(found["scores"], expected, atol=0.03)
    assert (tmp_path / "model.tflite").stat().st_size < 0.75 * tables.size


@hub
@slow
def test_weights_that_a_flatbuffer_cannot_hold_follow_it(tmp_path, monkeypatch):
    monkeypatch.setattr(_limits, "FLATBUFFER_BYTES", 1000)
    made = generator(text_gpt2(), run_eagerly=True)
    found = exported(made, tmp_path)["generate"](**inputs_for([[5, 9]], 12, [0]))
    assert_same(found, made.decode([[5, 9]], 12, stop_token_ids=[1]))
    whole = (tmp_path / "model.tflite").read_bytes()
    table = made.model.backbone.token_embedding.embeddings.numpy().tobytes()
    assert whole.index(table) > whole.index(b'"max_length": 12')
    assert Interpreter(model_content=whole).get_signature_list()
    (tmp_path / "model.tflite").write_bytes(whole[:-9])
    with pytest.raises(ValueError, match="cut short"):
        ks.load_litert(tmp_path / "model.tflite")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (random_model, {}, "off the fast path may have 2 GB"),
        pytest.param(
            lambda: family("gpt2")[0], {"target": "web"}, "browser", marks=hub
        ),
    ],
)
def test_what_is_too_large_is_refused_at_once(
    model, options, message, tmp_path, monkeypatch
):
    monkeypatch.setattr(_limits, "FLATBUFFER_BYTES", 1000)
    monkeypatch.delattr(litert, "convert")
    with pytest.raises(ValueError, match=message):
        exported(generator(model()), tmp_path, **options)


@slow
def test_an_export_that_is_terminated_leaves_nothing(tmp_path):
    script = (
        "import os, signal, sys; from tests.support.models import alphabet, generator;"
        "from keras_samplers.models.export import litert;"
        "litert.convert = lambda _: os.kill(os.getpid(), signal.SIGTERM);"
        "generator(alphabet()).export(sys.argv[1], 'litert', max_length=4)"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "a"], cwd=ROOT)
    assert done.returncode == -signal.SIGTERM
    assert not list(tmp_path.iterdir())


CONTROLS = {"dry_multiplier": 1.5, "dry_allowed_length": 1, "dry_breaker_ids": [3]}
CONTROLS |= {"allowed_token_ids": list(range(2, 9))}
CUTS = {"top_n_sigma": 2.5, "top_p": 0.95, "epsilon_cutoff": 0.01, "eta_cutoff": 0.02}


@pytest.mark.parametrize(
    "sampler",
    [
        ks.RandomSampler(**CUTS, xtc_probability=0.5, **CONTROLS),
        pytest.param(ks.MirostatSampler(1.0, 0.5, **CONTROLS), marks=slow),
    ],
    ids=lambda x: type(x).__name__,
)
def test_dry_the_later_cuts_and_mirostat(sampler, tmp_path):
    made = generator(random_model(), sampler, run_eagerly=True)
    file = exported(made, tmp_path, runtime_settings=True)
    prompts, loaded = [[5, 6, 5], [7]], ks.load_litert(tmp_path / "model.tflite")
    expected = made.decode(prompts, 12, stop_token_ids=[1], seed=[1, 2])
    given = columns([{}, {}], loaded.settings)
    assert_same(file["generate"](**inputs_for(prompts, 12, [1, 2]), **given), expected)
    assert_same(vars(loaded.decode(prompts, 12, seed=[1, 2])), expected)
    with pytest.raises(ValueError, match="has its sampler built in"):
        loaded.generate([5], sampler="top_p")

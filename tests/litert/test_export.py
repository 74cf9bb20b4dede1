"""Each sampler's file gives what `decode` gives, and a failed export leaves nothing."""

import os
import shutil
import signal
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops

import keras_samplers as ks
from keras_samplers.arguments import size_limits
from keras_samplers.litert.export import litert_file
from tests import ROOT
from tests.support.exports import (
    Export,
    assert_same,
    export,
    inputs_for,
    passes_self_test,
    setting_inputs,
    stepwise,
)
from tests.support.models import (
    alphabet,
    generator,
    letter_tokenizer,
    random_model,
    shared_generator,
    shared_model,
    table_model,
)

hub = pytest.mark.hub
slow = pytest.mark.slow
turns = pytest.mark.turns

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
DRY_AND_ALLOWED = {
    "dry_multiplier": 1.5,
    "dry_allowed_length": 1,
    "dry_breaker_ids": [3],
    "allowed_token_ids": list(range(1, 11)),
}
CUTS = {
    "top_n_sigma": 2.5,
    "top_p": 0.95,
    "epsilon_cutoff": 0.01,
    "eta_cutoff": 0.02,
    "xtc_probability": 0.5,
}
EVERY_CONTROL = ks.RandomSampler(
    num_return_sequences=2, **CUTS, **KEYWORDS, **DRY_AND_ALLOWED
)


def live_model(sampler, **flags):
    """A `Generator` of the random model. Eager decoding compiles nothing."""
    return generator(shared_model(random_model), sampler, run_eagerly=True, **flags)


@pytest.fixture(scope="module")
def controls_file(tmp_path_factory):
    """A file with all cuts and controls built in."""
    return export(live_model(EVERY_CONTROL), tmp_path_factory.mktemp("controls"))


def assert_equals_decode(file):
    """For many rows at once, and for one row under both runtimes and at each step.

    Rows cost nothing, and with many seeds each control decides a token somewhere.
    """
    for prompts, seeds in [(PROMPTS * 16, range(-16, 16)), (PROMPTS[1:], [5])]:
        inputs = inputs_for(prompts, 12, seeds)
        expected = file.generator.decode(prompts, 12, stop_token_ids=[1], seed=seeds)
        assert_same(file.interpreter["generate"](**inputs), expected)
    assert_same(file.compiled_model["generate"](**inputs), expected)
    steps = stepwise(file.interpreter, inputs)
    compiled_steps = stepwise(file.compiled_model, inputs)
    for outputs, compiled_outputs in zip(steps, compiled_steps, strict=True):
        for name, output in outputs.items():
            np.testing.assert_allclose(
                output, compiled_outputs[name], atol=1e-4, err_msg=name
            )
    assert_same(steps[-1], expected)


def test_the_file_gives_what_decode_gives(controls_file):
    assert_equals_decode(controls_file)


def test_without_options_a_file_has_three_signatures_and_no_text(controls_file):
    assert controls_file.interpreter.keys() == {"generate", "prefill", "step"}
    assert "text_bytes" not in controls_file.interpreter["step"].get_output_details()
    cache = ks.PromptCache()
    with pytest.warns(UserWarning, match="without `prompt_cache=True`") as caught:
        answer = controls_file.loaded.generate([5], seed=1, cache=cache)
    assert caught[0].filename == __file__
    assert (answer, cache.reused) == (controls_file.loaded.generate([5], seed=1), 0)


def test_a_file_names_its_oldest_runtime_and_can_test_one(controls_file, tmp_path):
    assert controls_file.metadata["keras_samplers"]["min_litert_version"] == "1.2.0"
    assert controls_file.metadata["min_runtime_version"].rstrip(b"\0") == b"2.20.0"
    assert passes_self_test(controls_file, controls_file.interpreter)
    assert passes_self_test(controls_file, controls_file.compiled_model)

    # A runtime that computes wrong numbers acts as if the weights were others.
    embedding = controls_file.generator.model.get_weights()[0]
    content = controls_file.path.read_bytes()
    wrong = Export(None, tmp_path / "wrong.tflite")
    wrong.path.write_bytes(content.replace(embedding.tobytes(), (-embedding).tobytes()))
    assert not passes_self_test(wrong, wrong.interpreter)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"1.2.0"', b'"9.1.0"', r"This file needs LiteRT 9\.1 or later"),
        (b'"self_test"', b'"next_year"', "its `next_year` needs a newer release"),
    ],
)
def test_a_file_that_is_too_new_gets_one_line(
    controls_file, tmp_path, old, new, message
):
    path = tmp_path / "new.tflite"
    path.write_bytes(controls_file.path.read_bytes().replace(old, new))
    with pytest.raises(ValueError, match=f"^[^\n]*{message}[^\n]*$"):
        ks.load_litert(path)


def test_two_seeds_differ_and_one_repeats(controls_file):
    inputs = inputs_for([[9]] * 3, 12, [1, 1, 2])
    first, again, other = controls_file.interpreter["generate"](**inputs)["token_ids"]
    assert (first == again).all()
    assert (first != other).any()


@slow
@turns(4)
@pytest.mark.parametrize(
    "sampler",
    [
        *map(ks.get, ("greedy", "random", "top_k", "min_p")),
        ks.BeamSampler(3, num_return_sequences=2, **KEYWORDS),
        ks.GroupBeamSampler(4, 2),
        ks.PromptLookupSampler(2, base_sampler="top_k"),
        ks.SpeculativeSampler(2, "top_p"),
    ],
    ids=lambda sampler: type(sampler).__name__,
)
def test_each_other_sampler_exports(sampler, tmp_path):
    needs_draft = isinstance(sampler, ks.SpeculativeSampler)
    draft = random_model(seed=1) if needs_draft else None
    assert_equals_decode(export(live_model(sampler, draft_model=draft), tmp_path))


@hub
@slow
@turns(4)
def test_contrastive_search_exports(tmp_path):
    live = generator(shared_model("gpt2"), ks.ContrastiveSampler(3), run_eagerly=True)
    assert_equals_decode(export(live, tmp_path))


@slow
@turns(4)
@pytest.mark.parametrize(
    "sampler",
    [
        ks.RandomSampler(**CUTS, **DRY_AND_ALLOWED),
        ks.MirostatSampler(1.0, 0.5, **DRY_AND_ALLOWED),
    ],
    ids=lambda sampler: type(sampler).__name__,
)
def test_what_is_no_input_stays_built_in_beside_runtime_settings(sampler, tmp_path):
    file = export(live_model(sampler), tmp_path, runtime_settings=True)
    prompts = [[5, 6, 5], [7]]
    expected = file.generator.decode(prompts, 12, stop_token_ids=[1], seed=[1, 2])
    inputs = inputs_for(prompts, 12, [1, 2])
    inputs |= setting_inputs([{}, {}], file.loaded.settings)
    assert_same(file.interpreter["generate"](**inputs), expected)
    assert_same(file.loaded.decode(prompts, 12, seed=[1, 2]), expected)
    with pytest.raises(ValueError, match="has its sampler built in"):
        file.loaded.generate([5], sampler="top_p")


@slow
@turns(4)
def test_beams_take_their_penalties_at_run_time(tmp_path):
    file = export(live_model(ks.BeamSampler(3)), tmp_path, runtime_settings=True)
    rows = [{"length_penalty": 0.0}, {"length_penalty": 2.0, "repetition_penalty": 2.0}]
    defaults = {
        "max_new_tokens": 10,
        "length_penalty": 1.0,
        "repetition_penalty": 1.0,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
    }
    prompts = [[5, 9]] * 2
    inputs = inputs_for(prompts, 12, [0, 0]) | setting_inputs(rows, defaults)
    samplers = [ks.BeamSampler(3, **row) for row in rows]
    expected = file.generator.decode(prompts, 12, stop_token_ids=[1], sampler=samplers)
    assert_same(file.interpreter["generate"](**inputs), expected)


@slow
def test_a_file_without_runtime_settings_still_takes_a_limit(tmp_path):
    sampler = ks.BeamSampler(3, num_return_sequences=2, forced_last_token_id=4)
    live = live_model(sampler, tokenizer=letter_tokenizer())
    loaded = export(live, tmp_path, batch_size=2, stop_token_ids=None).loaded
    texts = ["abc", "d", "ef"]
    options = {"max_new_tokens": [3, 6, 2], "stop_token_ids": None}
    assert loaded.generate(texts, **options) == live.generate(texts, **options)
    assert_same(loaded.decode(texts, **options), live.decode(texts, **options))
    with pytest.raises(ValueError, match="Export it with `runtime_settings`"):
        loaded.generate("a", temperature=0.5)


@slow
@turns(4)
def test_a_bound_constraint_among_the_processors_exports(tmp_path):
    token_bytes = [None, None, *(bytes([ord("a") + i]) for i in range(14))]
    constraint = ks.Regex("(ab|cd){2}").bind(token_bytes, stop_token_ids=[1])
    file = export(live_model(ks.RandomSampler(processors=[constraint])), tmp_path)
    outputs = file.interpreter["generate"](**inputs_for([[5]], 12, [4]))
    assert_same(outputs, file.generator.decode([[5]], 12, stop_token_ids=[1], seed=[4]))
    assert outputs["lengths"].item() == 5


@slow
def test_a_file_for_the_web_has_fixed_shapes_and_no_booleans(tmp_path):
    file = export(live_model(ks.BeamSampler(2)), tmp_path, target="web")
    for runner in file.interpreter.values():
        details = runner.get_input_details() | runner.get_output_details()
        for tensor in details.values():
            assert tensor["dtype"] in (np.int32, np.float32)
            assert -1 not in tensor["shape_signature"]
    steps = stepwise(file.compiled_model, inputs_for([[5]], 12, [0]))
    assert_same(steps[-1], file.generator.decode([[5]], 12, stop_token_ids=[1]))


@slow
def test_a_saved_model_runs_without_this_package(tmp_path):
    for _ in range(2):  # The second export replaces the first.
        shared_generator(alphabet).export(
            tmp_path / "model", max_length=4, batch_size=1
        )
    script = (
        "import sys; sys.modules['keras_samplers'] = None; import tensorflow as tf;"
        "run = tf.saved_model.load('model').signatures['generate']; c = tf.constant;"
        "out = run(token_ids=c([[2, 0, 0, 0]]), prompt_lengths=c([1]), seed=c([0]));"
        "print(out['token_ids'].numpy().tolist())"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.stdout == "[[[2, 3, 4, 5]]]\n"
    assert os.listdir(tmp_path) == ["model"]


class NeedsErfinv(keras.Model):
    def call(self, ids):
        return tf.math.erfinv(ops.one_hot(ids, 4) / 2)


def test_an_op_that_does_not_convert_is_named_and_the_old_file_stays(tmp_path):
    (tmp_path / "model.tflite").write_text("old")
    with pytest.raises(ValueError, match="Received: ops=Erfinv") as error:
        export(generator(NeedsErfinv()), tmp_path)
    assert len(str(error.value)) < 300
    assert os.listdir(tmp_path) == ["model.tflite"]
    assert (tmp_path / "model.tflite").read_text() == "old"


def test_a_file_that_disagrees_with_the_model_is_not_kept(
    controls_file, tmp_path, monkeypatch
):
    def write_another_models_file(path, *_):
        shutil.copy(controls_file.path, path)

    monkeypatch.setattr(litert_file, "write", write_another_models_file)
    with pytest.raises(RuntimeError, match="disagrees with the live model"):
        export(generator(random_model(seed=1), EVERY_CONTROL), tmp_path)
    assert not os.listdir(tmp_path)


@slow
@turns(2)
def test_an_export_that_is_terminated_leaves_nothing(tmp_path):
    script = (
        "import os, signal, sys; from tests.support.models import alphabet, generator;"
        "from keras_samplers.litert.export import converter;"
        "converter.convert = lambda *_: os.kill(os.getpid(), signal.SIGTERM);"
        "generator(alphabet()).export(sys.argv[1], 'litert', max_length=4)"
    )
    process = subprocess.run([sys.executable, "-c", script, tmp_path / "a"], cwd=ROOT)
    assert process.returncode == -signal.SIGTERM
    assert not os.listdir(tmp_path)


SAVED_MODEL = {"format": "tf_saved_model"}
INT4 = {"quantize": "int4"}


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
        (SAVED_MODEL | {"target": "web"}, ValueError, 'format is "litert"'),
        (SAVED_MODEL | {"quantize": "int8"}, ValueError, 'format is "litert"'),
        ({"runtime_settings": "yes"}, TypeError, "Received: runtime_settings='yes'"),
        ({"text_output": "yes"}, TypeError, "Received: text_output='yes'"),
        ({"text_output": True}, ValueError, "needs a tokenizer"),
        ({"prompt_cache": "yes"}, TypeError, "Received: prompt_cache='yes'"),
        ({"prompt_cache": True}, ValueError, "no prompt cache, since .* fast path"),
        ({"calibration": [[1, 2]]}, ValueError, 'unless `quantize` is "int4"'),
        (INT4 | {"calibration": []}, ValueError, "False for plain rounding"),
        (INT4 | {"calibration": True}, TypeError, "Received: calibration=True"),
        (INT4 | {"calibration": "notes/a"}, TypeError, "no path"),
        (INT4 | {"calibration": ["a"]}, TypeError, "^`calibration`.*no tokenizer"),
        (INT4 | {"calibration": [[1, 99]]}, ValueError, "^`calibration`.*id=99"),
        (INT4 | {"calibration": [[1]]}, ValueError, "at least two tokens"),
        ({"constraint": "a+"}, TypeError, "Received: constraint='a"),
        ({"constraint": []}, TypeError, "Received: constraint=\\["),
        ({"constraint": ks.Regex("a")}, ValueError, "without a tokenizer"),
        ({"filepath": "missing/new"}, FileNotFoundError, "Cannot write.*missing/new"),
        ({"filepath": "notes"}, IsADirectoryError, "it is a folder"),
        (SAVED_MODEL | {"filepath": "notes"}, FileExistsError, "would be lost"),
        (SAVED_MODEL | {"filepath": "notes/a"}, OSError, "it is a file"),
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
    arguments = {"filepath": "new", "format": "litert", "max_length": 8} | arguments
    with pytest.raises(error, match=message):
        shared_generator(alphabet, 8).export(**arguments)
    assert os.listdir(tmp_path) == ["notes"]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (random_model, {}, "off the fast path may have 2 GB"),
        pytest.param("gpt2", {"target": "web"}, "browser", marks=hub),
    ],
)
def test_what_is_too_large_is_refused_at_once(
    model, options, message, tmp_path, monkeypatch
):
    monkeypatch.setattr(size_limits, "FLATBUFFER_BYTES", 1000)
    monkeypatch.delattr(litert_file, "write")
    with pytest.raises(ValueError, match=message):
        export(shared_generator(model), tmp_path, **options)


def test_a_browser_counts_a_table_of_tokens_at_8_bits(tmp_path, monkeypatch):
    monkeypatch.setattr(size_limits, "FLATBUFFER_BYTES", 5 * 3e6)
    live = generator(table_model(np.zeros((2000, 2000))))
    monkeypatch.setattr(live.model, "count_params", lambda: 0)  # For the other limit.
    with pytest.raises(ValueError, match=r"room for 3 MB.*Received: 4 MB"):
        export(live, tmp_path, target="web", quantize="int4")


def test_a_missing_runtime_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    with pytest.raises(ImportError, match=r"\.\[litert\]"):
        export(shared_generator(alphabet), tmp_path)

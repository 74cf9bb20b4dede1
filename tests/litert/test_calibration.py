"""How int4 learns its rounding: the samples, what is recorded of them, and GPTQ."""

import itertools
import types

import keras
import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers import cli
from keras_samplers.generation import calibration_samples
from keras_samplers.litert.export import exporter, gptq
from keras_samplers.litert.export.calibration import Calibration
from keras_samplers.text.chat.options import ChatOptions
from keras_samplers.text.prompt_batch import PromptBatch
from tests import ROOT
from tests.support import encoder_decoders as toys
from tests.support.models import (
    Letters,
    generator,
    llama_checkpoint,
    random_model,
    shared_generator,
)


def correlated_inputs(count, width):
    rng = np.random.default_rng(0)
    mixed = rng.normal(size=(count, 20)) @ rng.normal(size=(20, width))
    noisy = mixed + rng.normal(size=(count, width))
    return (noisy * rng.uniform(0.3, 4, width)).astype("float32")


def feedback_from(inputs):
    hessian = gptq.Hessian(inputs.shape[1])
    for part in np.array_split(inputs, 3):
        hessian.add(part)
    return hessian.feedback()


def optimal_brain_quantization(weights, inputs):
    """Equations 2 and 3 of the GPTQ paper, with the largest inputs first."""
    hessian = inputs.T.astype("float64") @ inputs
    hessian += gptq._DAMPING * hessian.diagonal().mean() * np.eye(len(hessian))
    inverse = np.linalg.inv(hessian)
    weights = weights.astype("float64")
    for i in np.argsort(-hessian.diagonal()):
        errors = (weights[:, i] - np.rint(weights[:, i])) / inverse[i, i]
        weights -= np.outer(errors, inverse[i])
        inverse -= np.outer(inverse[:, i], inverse[i]) / inverse[i, i]
    return np.rint(weights)


@pytest.mark.parametrize("group_size", [2048, 96])
def test_it_rounds_as_the_paper_does(group_size, monkeypatch):
    monkeypatch.setattr(gptq, "_GROUP_SIZE", group_size)
    inputs = correlated_inputs(500, 160)
    weights = np.random.default_rng(1).normal(0, 3, (10, 160)).astype("float32")
    feedback = feedback_from(inputs)
    integers = feedback.round(weights, np.ones_like(weights), np.rint)
    scaled = inputs * feedback.input_scales
    groups = [slice(i, i + group_size) for i in range(0, 160, group_size)]
    expected = [optimal_brain_quantization(weights[:, x], scaled[:, x]) for x in groups]
    np.testing.assert_array_equal(integers, np.hstack(expected))


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_inputs_that_say_nothing_leave_plain_rounding(value):
    feedback = feedback_from(np.full((5, 64), value, "float32"))
    weights = correlated_inputs(4, 64)
    integers = feedback.round(weights, np.ones_like(weights), np.rint)
    np.testing.assert_array_equal(integers, np.rint(weights))
    assert np.ptp(feedback.input_scales) == 0


def test_any_layers_inputs_are_recorded_and_found_by_its_weights():
    embedding = keras.layers.Embedding(50, 32)
    dense = keras.layers.Dense(48)
    by_heads = keras.layers.EinsumDense("btd,hdk->bthk", (None, 2, 16))
    merged = keras.layers.EinsumDense("bthk,hkv->btv", (None, 50))
    inputs = keras.Input((None,), dtype="int32")
    model = keras.Sequential([inputs, embedding, dense, by_heads, merged])
    ids = np.random.default_rng(0).integers(50, size=(3, 40))
    calibration = Calibration([model], [PromptBatch.from_rows(ids)])

    x = embedding(ids)
    for layer in (dense, by_heads, merged):
        rows = np.reshape(x, (ids.size, -1))
        matrix = layer.kernel.numpy().reshape(-1, rows.shape[1])  # In any arrangement.
        for factor in (1, 0.3):
            np.testing.assert_allclose(
                calibration.feedback_for(matrix * factor).input_scales,
                feedback_from(rows).input_scales,
                rtol=0.02,
            )
        x = layer(x)
    assert calibration.feedback_for(matrix + 1) is None


def samples_of(live, calibration):
    options = types.SimpleNamespace(
        calibration=calibration, max_length=7, chat=ChatOptions(live.chat_template)
    )
    return calibration_samples.collect(live._pipeline(), live.decode, options)


@pytest.mark.parametrize("calibration", [None, ["abcdefg" * 9]])
def test_without_a_known_context_samples_stay_within_the_files_length(calibration):
    """Its tokenizer fails on a digit."""
    live = generator(random_model(), tokenizer=Letters(), run_eagerly=True)
    assert {x.token_ids.shape[1] for x in samples_of(live, calibration)} == {7}


def test_a_model_that_fails_on_its_own_samples_is_rounded_plainly():
    def samples():
        raise IndexError("no such\nposition")

    options = types.SimpleNamespace(calibration=None)
    with pytest.warns(UserWarning, match="rounded plainly.*IndexError: no such pos"):
        assert exporter._calibrate([], samples, options) is None
    with pytest.raises(IndexError):
        exporter._calibrate([], samples, types.SimpleNamespace(calibration=["a"]))


@pytest.mark.hub
def test_texts_of_any_length_are_cut_into_parts_that_begin_as_a_text():
    live = shared_generator(llama_checkpoint, "pieces")
    texts = ["the fox ran home " * 100, "a"]  # The first exceeds the model's context.
    rows = [row for batch in samples_of(live, texts) for row in batch.rows()]
    start, *ids = itertools.chain(*map(live.tokenize, texts))
    assert {row[0] for row in rows} == {start}
    assert sorted(token for row in rows for token in row[1:]) == sorted(ids)
    assert max(map(len, rows)) == 128

    chat = [{"role": "user", "content": "is it?"}]
    assert samples_of(live, [chat])[0].rows() == [[start, *live.tokenize(chat)]]


@pytest.mark.hub
@pytest.mark.parametrize(
    ("build", "sources"),
    [(toys.hub_layers, toys.SOURCES), (toys.captioner, toys.IMAGES)],
)
def test_sources_reach_the_encoder_and_their_answers_the_decoder(build, sources):
    live = shared_generator(build, run_eagerly=True)
    samples = samples_of(live, sources)
    answers = live.generate(sources, 7)
    assert [x.rows()[0][1:] for x in samples] == answers
    calibration = Calibration([live.model], samples)
    layers = live.model._flatten_layers()
    kernels = [x.kernel.numpy() for x in layers if isinstance(x, keras.layers.Dense)]
    assert kernels
    assert all(calibration.feedback_for(kernel.T) for kernel in kernels)


@pytest.mark.parametrize(
    ("flags", "calibration"),
    [
        ("", None),
        ("--no-calibration", False),
        ("--calibration a.csv --prompt-key body", ["a, b", "é"]),
    ],
)
def test_the_command_passes_its_flags_on(flags, calibration, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text('body\r\n"a, b"\r\né\r\n', "utf-8-sig")
    options = {}
    monkeypatch.setattr(ks.Generator, "export", lambda *_, **x: options.update(x))
    model = ROOT / "tests/release/stored/1/generator.keras"
    command = (
        "export a.tflite --max-length 8 --quantize int4 --text-output --prompt-cache"
    )
    assert not cli.main([*command.split(), *flags.split(), "--model", str(model)])
    assert options["calibration"] == calibration
    assert (options["text_output"], options["prompt_cache"]) == (True, True)

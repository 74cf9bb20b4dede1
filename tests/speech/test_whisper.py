"""Tiny Whispers with random weights answer as they do in Transformers."""

import json
import pickle
import shutil

import keras
import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers import cli
from keras_samplers.cli import model_files
from keras_samplers.models.whisper.front_end import FrontEnd
from keras_samplers.models.whisper.log_mel import log_mel
from keras_samplers.speech import features
from tests.support import array, whisper
from tests.support.whisper import WINDOW, Peer, noise, segments_of

pytestmark = [pytest.mark.hub, pytest.mark.peers, pytest.mark.slow]
CLIPS = [noise(0.3, 1), noise(1, 2), np.zeros(500, "float32")]
RECORDINGS = [noise(3.337), *CLIPS]


def load(folder, **options):
    model = ks.Generator.from_preset(folder, **options)
    model.compile(jit_compile=False)
    return model


def sequences(result):
    rows = zip(array(result.token_ids)[:, 0], array(result.lengths)[:, 0], strict=True)
    return [token_ids[:length].tolist() for token_ids, length in rows]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return whisper.write(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="module")
def model(folder):
    return load(folder)


@pytest.fixture(scope="module")
def peer(folder):
    return Peer(folder)


@pytest.mark.parametrize("num_bins", [80, 128])
def test_each_window_is_a_slice_of_the_whole_spectrogram(num_bins):
    import transformers

    extractor = transformers.WhisperFeatureExtractor(num_bins, chunk_length=1)

    def expected(samples):
        options = {"sampling_rate": 16_000, "max_length": max(len(samples), WINDOW)}
        return extractor(samples, **options).input_features[0].T

    def spectrogram(samples, *context):
        tensors = [keras.ops.convert_to_tensor(x[None]) for x in (samples, *context)]
        return array(log_mel(tensors[0], num_bins, *tensors[1:]))[0]

    alone = noise(1)[::-1].copy()
    no_context = np.zeros(features.CONTEXT_SIZE, "float32")
    for actual in (spectrogram(alone), spectrogram(alone, no_context)):
        np.testing.assert_allclose(actual, expected(alone), atol=2e-4)
    for samples in (noise(0.4), noise(2.501), noise(2.5)[::-1].copy()):
        whole = np.pad(expected(samples), [[0, 100], [0, 0]])
        recording = features.Recording(samples, WINDOW, num_bins)
        for first in range(0, recording.num_frames, 74):
            actual = spectrogram(*recording.window(first)[:2])
            np.testing.assert_allclose(actual, whole[first : first + 100], atol=2e-4)


@pytest.mark.turns(2)
@pytest.mark.parametrize("num_beams", [1, 3])
def test_generate_gives_transformers_tokens(model, peer, num_beams):
    sampler = ks.BeamSampler(num_beams, length_penalty=2.0) if num_beams > 1 else None
    expected = [
        peer.generate(x, num_beams=num_beams, length_penalty=2.0) for x in CLIPS
    ]
    assert sequences(model.decode(CLIPS, sampler=sampler)) == expected
    answers = model.generate(CLIPS, sampler=sampler, details=True)
    assert [x.token_ids for x in answers] == [row[4:] for row in expected]
    assert [x.text for x in answers] == list(map(peer.text, expected))


@pytest.mark.turns(2)
@pytest.mark.parametrize(
    "options",
    [{}, {"language": "French", "task": "translate"}, {"prompt": "the fox"}],
    ids=["detected", "translated", "prompted"],
)
@pytest.mark.parametrize("num_beams", [1, 3])
def test_transcribe_gives_transformers_segments(model, peer, num_beams, options, capfd):
    sampler = ks.BeamSampler(num_beams) if num_beams > 1 else None
    transcripts = model.transcribe(RECORDINGS, sampler=sampler, **options)
    assert capfd.readouterr().out == ""
    for transcript, samples in zip(transcripts, RECORDINGS, strict=True):
        expected = peer.segments(samples, num_beams=num_beams, **options)
        assert segments_of(transcript) == expected
        language = "fr" if "language" in options else peer.language(samples)
        assert transcript.language == language
    assert len(transcripts[0].segments) > 3


@pytest.mark.turns(2)
def test_a_long_list_gives_what_each_recording_gives_in_a_short_one(model):
    assert model.transcribe(RECORDINGS * 3) == model.transcribe(RECORDINGS) * 3


@pytest.mark.turns(2)
def test_the_rules_hold_under_a_sampler_that_draws(model):
    spec = model.model.spec
    wild = ks.RandomSampler(temperature=5.0, logit_bias={0: 99.0})
    for row in sequences(model.decode(CLIPS, sampler=wild, seed=0)):
        assert not set(row[4:]) & set(spec.suppressed_ids)
        assert row[4] not in spec.first_suppressed_ids
    segments = model.transcribe(RECORDINGS[0], sampler=wild.replace(seed=0)).segments
    starts = [segment.start for segment in segments]
    assert starts == sorted(starts)
    assert all(segment.start <= segment.end for segment in segments)


@pytest.mark.turns(3)
@pytest.mark.parametrize("name", ["prompt_lookup", "speculative", "ensemble", "xla"])
def test_other_ways_to_the_greedy_transcript(model, name):
    other = ks.Generator(model.model)
    if name == "ensemble":
        other = ks.Generator.ensemble([model, model])
    elif name == "speculative":
        other.compile(sampler=name, draft_model=model, jit_compile=False)
    elif name == "prompt_lookup":
        other.compile(sampler=name, jit_compile=False)
    else:
        other.compile(jit_compile=True)
    assert other.transcribe(RECORDINGS[0]) == model.transcribe(RECORDINGS)[0]


@pytest.mark.turns(3)
def test_contrastive_search_and_a_constraint_work(model):
    sampler = ks.ContrastiveSampler(k=2, alpha=0.0)
    assert model.transcribe(CLIPS[0], sampler=sampler) == model.transcribe(CLIPS)[0]
    choices = [" the fox", " home"]
    assert model.generate(CLIPS[0], constraint=ks.Choice(choices)) in choices


def test_the_encoder_runs_once_although_the_language_is_detected(model, monkeypatch):
    calls = []
    call = FrontEnd.__call__
    monkeypatch.setattr(FrontEnd, "__call__", lambda *x: calls.append(1) or call(*x))
    eager = ks.Generator(model.model)
    eager.compile(sampler=ks.BeamSampler(2), run_eagerly=True)
    eager.generate(CLIPS, max_new_tokens=2)
    assert len(calls) == 1


@pytest.mark.reference
def test_stream_score_and_evaluate_agree_with_transformers(model, peer):
    import torch

    samples = CLIPS[0]
    assert "".join(model.stream(samples)) == peer.text(peer.generate(samples))
    target = [*peer.tokenizer.encode(" the fox"), model.model.end_token_id]
    ids = torch.tensor([peer.generate(samples)[:4] + target])
    logits = peer.model(peer.features(samples), decoder_input_ids=ids).logits[0]
    expected = logits.log_softmax(-1)[3:-1][range(len(target)), target].detach().numpy()
    actual = model.score(samples, " the fox", per_token=True)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    loss = model.evaluate([samples], [" the fox"], verbose=0)
    assert loss == pytest.approx(-expected.mean(), abs=1e-3)


@pytest.mark.turns(3)
def test_a_lora_trains_and_survives_saving_and_pickling(folder, tmp_path):
    model = ks.Generator.from_preset(folder)
    model.enable_lora(2)
    model.compile(keras.optimizers.Adam(0.02), jit_compile=False)
    assert isinstance(model.sampler, ks.GreedySampler)
    before = model.score(CLIPS, " the fox")
    model.fit(CLIPS, [" the fox"] * 3, epochs=5, verbose=0)
    after = model.score(CLIPS, " the fox")
    assert after.sum() > before.sum() + 1
    model.save(tmp_path / "whisper.keras")
    loaded = keras.saving.load_model(tmp_path / "whisper.keras")
    assert loaded.transcribe(CLIPS[1]) == model.transcribe(CLIPS[1])
    for copy in (loaded, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.score(CLIPS, " the fox"), after, atol=1e-4)


@pytest.mark.turns(3)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "mixed_float16"])
def test_half_precision_stays_close(folder, model, dtype):
    half = load(folder, dtype=dtype)
    expected = model.score(CLIPS[:2], " the fox")
    np.testing.assert_allclose(half.score(CLIPS[:2], " the fox"), expected, rtol=0.03)
    assert half.model.encoder.get_layer("log_mel").output.dtype == "float32"


SIBLINGS = {
    "english": {"multilingual": False},
    "turbo": {"sizes": {"num_mel_bins": 128, "encoder_layers": 3}, "num_beams": 2},
    "distilled": {
        "language": "<|de|>",
        "task": "transcribe",
        "return_timestamps": True,
    },
    "fine-tuned": {"forced_decoder_ids": None, "max_new_tokens": 9},
}


@pytest.mark.turns(4)
@pytest.mark.parametrize("name", SIBLINGS)
def test_a_sibling_answers_as_in_transformers(name, tmp_path):
    model = load(whisper.write(tmp_path, **SIBLINGS[name]))
    peer = Peer(tmp_path)
    assert sequences(model.decode(CLIPS[1])) == [peer.generate(CLIPS[1])]
    transcript = model.transcribe(RECORDINGS[0])
    task = None if name == "english" else "transcribe"
    assert segments_of(transcript) == peer.segments(RECORDINGS[0], task=task)
    if name == "english":
        assert transcript.language == "en"
        assert model.transcribe(RECORDINGS[0], language="English") == transcript
        for options in ({"language": "de"}, {"task": "translate"}):
            with pytest.raises(ValueError, match="knows only English"):
                model.transcribe(CLIPS[0], **options)


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("preprocessor_config.json", "hop_length", 80),
        ("preprocessor_config.json", "feature_size", 80),
        ("preprocessor_config.json", "chunk_length", 30),
        ("preprocessor_config.json", "dither", 0.1),
        ("generation_config.json", "no_speech_threshold", 0.6),
        ("generation_config.json", "condition_on_prev_tokens", True),
        ("generation_config.json", "language", "klingon"),
        ("generation_config.json", "forced_decoder_ids", [[2, 5]]),
        ("generation_config.json", "suppress_tokens", "all"),
        ("generation_config.json", "no_timestamps_token_id", 9999),
        ("generation_config.json", "guidance_scale", 2.0),
    ],
)
def test_a_setting_that_we_cannot_honour_is_named(folder, tmp_path, file, key, value):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    stored = json.loads((folder / file).read_text())
    (tmp_path / file).write_text(json.dumps(stored | {key: value}))
    with pytest.raises(ValueError, match=f"Received: {key}="):
        ks.Generator.from_preset(tmp_path)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "GreedySampler()"),
        ("--repetition-penalty 1.5", "GreedySampler(repetition_penalty=1.5)"),
        ("--num-beams 2", "BeamSampler(num_beams=2)"),
    ],
)
def test_the_command_exports_with_the_checkpoints_sampler(
    model, monkeypatch, flags, expected
):
    samplers = []
    generator = ks.Generator(model.model)
    monkeypatch.setattr(model_files, "open_model", lambda name: generator)
    monkeypatch.setattr(
        ks.Generator, "export", lambda self, *_, **__: samplers.append(self.sampler)
    )
    assert cli.main(f"export w.tflite --max-length 8 {flags}".split()) == 0
    assert list(map(repr, samplers)) == [expected]


def test_a_source_of_a_millisecond_is_padded(model):
    source = CLIPS[0][:16]
    assert model.score(source, "a") == model.score(np.pad(source, (0, 500)), "a")


def test_integer_samples_are_scaled(model):
    integers = (CLIPS[0] * 2**15).astype("int16")
    assert model.score(integers, "a") == model.score(integers / 2**15, "a")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (noise(1.01), "`transcribe` takes"),
        (np.zeros((8000, 2)), "mono"),
        (np.full(8000, np.nan), "NaN"),
        ([300] * 8000, "Integer samples"),
    ],
)
def test_a_source_that_is_no_window_is_refused(model, source, message):
    with pytest.raises(ValueError, match=message):
        model.generate(source)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"language": "klingon"}, ValueError, "language='klingon'"),
        ({"language": "es"}, ValueError, "this model knows"),
        ({"language": 3}, TypeError, "language=3"),
        ({"task": "summarize"}, ValueError, "task='summarize'"),
        ({"prompt": "x y " * 9}, ValueError, "fewer tokens than half"),
        ({"prompt": "<|0.02|>"}, ValueError, "without timestamps"),
        ({"sampler": ["greedy"]}, TypeError, "greedy"),
        ({"sampler": ks.BeamSampler(num_return_sequences=2)}, ValueError, "1 to trans"),
    ],
)
def test_a_wrong_argument_is_named(model, options, error, message):
    with pytest.raises(error, match=message):
        model.transcribe(CLIPS[0], **options)


@pytest.mark.turns(2)
def test_a_window_without_a_usable_token_warns(model):
    with pytest.warns(UserWarning, match="at 0 s may be incomplete"):
        model.transcribe(CLIPS[0], sampler=ks.GreedySampler(allowed_token_ids=[1]))

"""`keras-samplers transcribe`. A fake model serves for all that is about files."""

import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile

import keras_samplers as ks
from keras_samplers.cli import loading, model_files, transcribe_job
from keras_samplers.datatypes.transcript import Segment
from tests.support import speech

TINY = "hf://openai/whisper-tiny"


class Stopwatch:
    """A fake model, which says how long each recording is."""

    def __init__(self):
        self.batch_sizes = []

    def transcribe(self, recordings, **options):
        self.batch_sizes.append(len(recordings))
        seconds = [len(samples) // 16_000 for samples in recordings]
        return [
            ks.Transcript(f" {x} s", "en", [Segment(0, x, f" {x} s")]) for x in seconds
        ]


@pytest.fixture(autouse=True)
def _recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seconds, name in enumerate(["a.wav", "b.v2.flac", "c.mp3"], 1):
        soundfile.write(name, np.zeros(seconds * 48_000), 48_000)


@pytest.fixture
def stopwatch(monkeypatch):
    model = Stopwatch()
    monkeypatch.setattr(loading, "load", lambda args: (model, {}))
    return model


@pytest.fixture
def no_model(monkeypatch):
    monkeypatch.setattr(model_files, "open_model", pytest.fail)


def test_one_file_gives_its_transcript_alone(main, stopwatch):
    assert main("transcribe", "a.wav") == (0, "1 s\n", "")
    subtitles = "1\n00:00:00,000 --> 00:00:03,000\n3 s\n\n"
    assert main("transcribe", "c.mp3", "--format", "srt") == (0, subtitles, "")


def test_several_files_share_a_batch_and_are_named(main, stopwatch):
    expected = "==> c.mp3 <==\n3 s\n==> a.wav <==\n1 s\n"
    assert main("transcribe", "c.mp3", "a.wav") == (0, expected, "")
    assert stopwatch.batch_sizes == [2]
    lines = main("transcribe", "c.mp3", "a.wav", "--format", "json").out.splitlines()
    records = [(x["file"], x["text"]) for x in map(json.loads, lines)]
    assert records == [("c.mp3", " 3 s"), ("a.wav", " 1 s")]


def test_a_batch_is_bounded_in_files_and_in_samples(main, stopwatch, monkeypatch):
    main("transcribe", "a.wav", "b.v2.flac", "c.mp3", "--batch-size", 2)
    monkeypatch.setattr(transcribe_job, "_MAX_BATCH_SAMPLES", 3 * 16_000)
    main("transcribe", "c.mp3", "a.wav", "b.v2.flac")
    assert stopwatch.batch_sizes == [2, 1, 1, 2]


def test_each_bad_file_gets_a_line_and_the_others_are_transcribed(main, stopwatch):
    Path("empty.wav").touch()
    Path("cut.mp3").write_bytes(Path("c.mp3").read_bytes()[:5000])
    soundfile.write("nan.wav", [np.nan], 16_000, "FLOAT")
    causes = {
        "empty.wav": "is empty",
        "cut.mp3": "cut short",
        "nan.wav": "NaN",
        "missing.wav": "no such",
        ".": "folder",
    }
    status, out, err = main("transcribe", "a.wav", *causes, "b.v2.flac")
    assert (status, out) == (1, "==> a.wav <==\n1 s\n==> b.v2.flac <==\n2 s\n")
    for line, (name, cause) in zip(err.splitlines(), causes.items(), strict=True):
        assert line.startswith("keras-samplers: error: ")
        assert repr(name) in line
        assert cause in line


def test_a_folder_gets_a_file_for_each_and_keeps_what_it_has(main, stopwatch):
    flags = ("--output-dir", "out/text")

    def contents():
        return {path.name: path.read_text() for path in Path("out/text").iterdir()}

    assert main("transcribe", "a.wav", *flags) == (0, "", "")
    Path("out/text/a.txt").write_text("corrected")
    status, out, err = main("transcribe", "a.wav", "b.v2.flac", *flags)
    assert (status, out) == (1, "")
    assert "a.txt exists. Pass `--overwrite`" in err
    assert contents() == {"a.txt": "corrected", "b.v2.txt": "2 s\n"}
    assert main("transcribe", "a.wav", *flags, "--overwrite") == (0, "", "")
    assert contents() == {"a.txt": "1 s\n", "b.v2.txt": "2 s\n"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.wav", "no such audio file"),
        ("a.wav --language Klingon", "Received: --language Klingon"),
        ("a.wav --batch-size 0", "batch_size"),
        ("a.wav --overwrite", "needs an `--output-dir`"),
        ("a.wav --num-return-sequences 2", "one transcript"),
        ("a.wav --repetition-penalty -1", "repetition_penalty"),
        ("a.wav --sampler nonsense", "Unknown sampler"),
        ("a.wav --sampler greedy --num-beams 2", "--num-beams"),
        ("a.wav --model a.tflite --seed 1", "Received: --seed 1"),
        ("a.wav A.mp3 --output-dir out", "Two transcripts would go to"),
        ("a.wav --output-dir c.mp3", "Cannot write c.mp3"),
    ],
)
def test_a_mistake_is_named_before_the_model_loads(arguments, message, main, no_model):
    status, out, err = main("transcribe", *arguments.split())
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert message in err


@pytest.fixture(scope="module")
def whisper():
    return ks.Generator.from_preset(TINY)


@pytest.fixture
def with_whisper(main, whisper, monkeypatch):
    """Runs the command on one whisper-tiny, and so on its compiled programs."""
    monkeypatch.setattr(model_files, "open_model", {TINY: whisper}.get)
    return lambda *arguments: main("transcribe", *arguments, "--model", TINY)


def words(text):
    return re.findall(r"\w+", text.lower())


@pytest.mark.hub
@pytest.mark.slow
def test_every_format_gives_the_spoken_words(with_whisper):
    stereo = np.stack([speech.samples("clear", 44_100)] * 2, axis=1)
    soundfile.write("stereo.wav", stereo, 44_100)
    paths = [
        "stereo.wav",
        speech.write("speech.flac", "clear", 22_050),
        speech.write("speech.mp3", "clear", 44_100),
        speech.write("speech.ogg", "clear", 32_000),
        speech.write("speech.opus", "clear", 48_000, format="OGG", subtype="OPUS"),
    ]
    status, out, _ = with_whisper(*paths, "--format", "json", "--batch-size", 1)
    records = [json.loads(line) for line in out.splitlines()]
    assert status == 0
    assert [words(x["text"]) for x in records] == [words(speech.CLEAR)] * len(paths)
    assert {x["language"] for x in records} == {"en"}


@pytest.mark.hub
@pytest.mark.slow
def test_the_flags_are_the_arguments_of_transcribe(with_whisper, whisper):
    path = speech.write("german.wav", "german")
    options = {"language": "de", "task": "translate", "prompt": "A journey."}
    flags = [f"--{name}={value}" for name, value in options.items()]
    flags += ["--repetition-penalty", 1.5, "--format", "json"]
    record = json.loads(with_whisper(path, *flags).out)
    sampler = ks.GreedySampler(repetition_penalty=1.5)
    assert whisper.sampler.get_config() == sampler.get_config()
    expected = whisper.transcribe(path, sampler=sampler, **options)
    assert record == {"file": path} | dataclasses.asdict(expected)

"""Reading recordings. The samples are tones, whose values arithmetic gives."""

import os
import sys
import tracemalloc
from pathlib import Path

import keras
import numpy as np
import pytest
import soundfile

from keras_samplers.speech import audio

OPUS = {"format": "OGG", "subtype": "OPUS"}


def tones(rate=16_000, seconds=3.0):
    """A rising tone, which fades in and out so that resampling has no edges to blur."""
    time = np.arange(round(rate * seconds)) / rate
    fade = np.sin(np.pi * time / seconds) ** 2
    return 0.5 * fade * np.sin(2 * np.pi * (300 + 200 * time / seconds) * time)


def stereo(rate):
    """Two different channels, whose mean is `tones`."""
    return np.stack([1.5 * tones(rate), 0.5 * tones(rate)], axis=1)


def assert_tones(samples, tolerance):
    assert samples.dtype == "float32"
    np.testing.assert_allclose(samples, tones(), atol=tolerance)


def written(folder, suffix, samples=None):
    path = folder / f"sound.{suffix}"
    if samples is None:  # Noise, which fills several pages of an Ogg file.
        samples = np.random.default_rng(0).uniform(-0.5, 0.5, 4 * 48_000)
    soundfile.write(path, samples, 48_000, **(OPUS if suffix == "opus" else {}))
    return path


@pytest.mark.parametrize(
    ("name", "rate", "options", "tolerance"),
    [
        ("a.wav", 16_000, {}, 1e-4),
        ("a.wav", 8_000, {"subtype": "PCM_U8"}, 0.02),
        ("a.wav", 8_000, {"subtype": "ULAW"}, 0.02),
        ("a.wav", 44_100, {"subtype": "PCM_24"}, 1e-4),
        ("a.wav", 96_000, {"subtype": "FLOAT"}, 1e-4),
        ("ü b.FLAC", 22_050, {}, 1e-4),
        ("a.aiff", 11_025, {}, 1e-4),
        ("a.mp3", 44_100, {}, 0.02),
        ("a.ogg", 48_000, {}, 0.03),
        ("a.opus", 48_000, OPUS, 0.03),
        ("misnamed.raw", 16_000, {"format": "FLAC"}, 1e-4),
    ],
)
def test_every_format_gives_the_same_samples(name, rate, options, tolerance, tmp_path):
    soundfile.write(tmp_path / name, stereo(rate), rate, **options)
    assert_tones(audio.read(tmp_path / name), tolerance)
    assert_tones(audio.read(str(tmp_path / name), rate), tolerance)


def test_an_mp3_in_blocks_is_as_if_read_at_once(tmp_path):
    path = written(tmp_path, "mp3")
    at_once, rate = soundfile.read(path, dtype="float32")
    np.testing.assert_allclose(audio.read(path), audio.read(at_once, rate), atol=1e-5)


@pytest.mark.parametrize(
    ("convert", "tolerance"),
    [
        (lambda x: x, 1e-4),
        (lambda x: x.T, 1e-4),
        (lambda x: x.mean(axis=1), 1e-4),
        (lambda x: x.mean(axis=1)[None].astype("float32"), 1e-4),
        (lambda x: np.tile(x, 3), 1e-4),
        (lambda x: x.astype("float16"), 1e-3),
        (lambda x: (x * 2**15).astype("int16"), 1e-4),
        (lambda x: (x * 2**15).astype(">i2"), 1e-4),
        (lambda x: (x * 2**31).astype("int32"), 1e-4),
        (lambda x: (x * 128).round().astype("int8"), 0.01),
        (lambda x: (x * 128 + 128).round().astype("uint8"), 0.01),
        (lambda x: x.tolist(), 1e-4),
        (lambda x: x.mean(axis=1).tolist(), 1e-4),
        (lambda x: keras.ops.convert_to_tensor(x.T, "float32"), 1e-4),
    ],
)
@pytest.mark.parametrize("rate", [None, 44_100])
def test_every_kind_of_array_gives_the_same_samples(convert, tolerance, rate):
    recordings, is_list = audio.split_recordings(convert(stereo(rate or 16_000)))
    assert (len(recordings), is_list) == (1, False)
    assert_tones(audio.read(recordings[0], rate), tolerance)


def test_samples_that_are_ready_are_not_copied():
    samples = tones().astype("float32")
    assert np.shares_memory(audio.read(samples), samples)


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64", "float32"])
def test_silence_is_a_recording(dtype):
    assert audio.read(np.zeros(100, dtype)).tolist() == [0.0] * 100


@pytest.mark.parametrize(
    "recordings",
    [
        ["a.wav"],
        ("a.wav", Path("b.wav")),
        np.array(["a.wav", "b.wav"]),
        [tones(), tones()],
        [tones().tolist(), "a.wav", stereo(16_000)],
        [],
    ],
)
def test_a_list_is_told_from_one_recording(recordings):
    split, is_list = audio.split_recordings(recordings)
    assert (len(split), is_list) == (len(recordings), True)


def test_samples_that_come_with_their_rate_are_refused():
    for pair in [(tones(), 16_000), (16_000, tones())]:
        with pytest.raises(TypeError, match="their rate as `sampling_rate`"):
            audio.split_recordings(pair)


@pytest.mark.parametrize(
    ("samples", "error", "message"),
    [
        (np.append(tones(), np.nan), ValueError, "finite.*NaN"),
        (np.append(tones(), -np.inf), ValueError, "finite.*infinite"),
        (np.zeros(0), ValueError, "no samples"),
        (np.zeros((0, 2)), ValueError, "no samples"),
        (np.zeros((2, 2)), ValueError, r"shape=\(2, 2\)"),
        (np.zeros((4, 16_000)), ValueError, "several recordings as a list"),
        (np.zeros((80, 3000)), ValueError, r"shape=\(80, 3000\)"),
        (np.zeros((1, 100, 2)), ValueError, r"shape=\(1, 100, 2\)"),
        (tones() * 2**15, ValueError, "divide those in int16's range"),
        ((tones() * 2**15).astype("int32"), ValueError, "int32 samples, with a peak"),
        ([1, 2, 3], ValueError, "int64 samples, with a peak of 3"),
        ([[0.0, 0.1], [0.2]], ValueError, "`audio` must be"),
        (np.zeros(9, "complex64"), TypeError, "`audio` must be"),
        (b"RIFF", TypeError, "`audio` must be"),
        ({"array": tones()}, TypeError, "`audio` must be"),
        (None, TypeError, "`audio` must be"),
        (0.5, TypeError, "`audio` must be"),
    ],
)
def test_bad_samples_are_refused(samples, error, message):
    with pytest.raises(error, match=message):
        audio.read(samples)


@pytest.mark.parametrize("rate", [0, -16_000, 16, 44.1, np.nan, 10**9, "16000", True])
def test_a_bad_sampling_rate_is_refused(rate):
    with pytest.raises((TypeError, ValueError), match="Received: sampling_rate="):
        audio.read(tones(), rate)


def test_a_sampling_rate_must_agree_with_the_file(tmp_path):
    with pytest.raises(ValueError, match=r"48000 Hz.*sampling_rate=16000"):
        audio.read(written(tmp_path, "wav"), 16_000)


def test_what_is_no_audio_file_is_refused_by_name(tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "folder").mkdir()
    (tmp_path / "a.m4a").write_bytes(b"\0\0\0\x20ftypM4A " + bytes(1000))
    (tmp_path / "text.au").write_text("libsndfile would go by this suffix. " * 30)
    soundfile.write(tmp_path / "header.wav", np.zeros(0), 16_000)
    soundfile.write(tmp_path / "nan.wav", [0.0, np.nan], 16_000, "FLOAT")
    soundfile.write(tmp_path / "slow.wav", tones(), 16)
    for name, message in {
        "empty.wav": "is empty",
        "folder": "not a folder",
        "a.m4a": "Convert m4a or video with `ffmpeg",
        "text.au": "its format is not",
        "header.wav": "no samples",
        "nan.wav": "NaN",
        "slow.wav": "with 16 Hz",
    }.items():
        with pytest.raises(ValueError, match=message) as raised:
            audio.read(tmp_path / name)
        assert name in str(raised.value)
    with pytest.raises(FileNotFoundError, match=r"no such audio file.*missing\.wav"):
        audio.read(tmp_path / "missing.wav")


@pytest.mark.parametrize("suffix", ["wav", "aiff", "flac", "mp3", "ogg", "opus"])
@pytest.mark.parametrize("fraction", [0.0005, 0.6, 0.9])
def test_a_file_that_is_cut_short_is_refused(suffix, fraction, tmp_path):
    path = written(tmp_path, suffix)
    os.truncate(path, round(path.stat().st_size * fraction))
    with pytest.raises(ValueError, match=rf"damaged.*sound\.{suffix}"):
        audio.read(path)


@pytest.mark.parametrize("suffix", ["flac", "mp3", "ogg", "opus"])
def test_a_compressed_file_with_a_hole_is_refused(suffix, tmp_path):
    path = written(tmp_path, suffix)
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(3000))
    with pytest.raises(ValueError, match="damaged"):
        audio.read(path)


@pytest.mark.parametrize("suffix", ["mp3", "ogg", "opus"])
def test_joined_files_are_refused_since_only_the_first_is_decoded(suffix, tmp_path):
    path = written(tmp_path, suffix)
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(ValueError, match=r"Only the first 4\.0 s"):
        audio.read(path)


def test_a_wav_from_a_pipe_has_no_true_size_and_is_whole(tmp_path):
    path = written(tmp_path, "wav", tones(48_000))
    content = bytearray(path.read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    path.write_bytes(content)
    assert_tones(audio.read(path), 1e-4)


def test_the_tags_of_an_mp3_are_passed_over(tmp_path):
    path = written(tmp_path, "mp3", tones(48_000))
    cover = b"ID3\3\0\0\0\1\0\0" + bytes(2**14)
    path.write_bytes(cover + path.read_bytes() + b"TAG" + bytes(125))
    assert_tones(audio.read(path), 0.02)
    os.truncate(path, path.stat().st_size - 3000)
    with pytest.raises(ValueError, match=r"cut short \(it has \d\.\d of 3\.0 s"):
        audio.read(path)


def test_an_mp3_that_states_no_length_is_read_whole_or_refused(tmp_path):
    """libsndfile then estimates the length from the size of the first frame."""
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 48_000)
    silence = np.zeros(10 * 48_000)

    def without_first_frame(samples):
        path = written(tmp_path, "mp3", samples)
        content = path.read_bytes()
        path.write_bytes(content[content.index(content[:2], 200) :])
        return path

    samples = audio.read(without_first_frame(np.append(silence, noise)))
    assert len(samples) / 16_000 == pytest.approx(11, abs=0.1)
    with pytest.raises(ValueError, match="does not state its length"):
        audio.read(without_first_frame(np.append(noise, silence)))


@pytest.mark.parametrize("from_file", [True, False])
def test_reading_needs_no_memory_beyond_its_result(from_file, tmp_path):
    frames = np.ones((120 * 48_000, 2), "int16")
    recording = written(tmp_path, "wav", frames) if from_file else frames
    tracemalloc.start()
    samples = audio.read(recording, 48_000)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(samples) == 120 * 16_000
    assert peak_bytes < 1.5 * samples.nbytes


def test_the_extra_is_named_only_where_it_is_needed(tmp_path, monkeypatch):
    path = written(tmp_path, "wav")
    monkeypatch.setitem(sys.modules, "soundfile", None)
    monkeypatch.setitem(sys.modules, "soxr", None)
    assert_tones(audio.read(stereo(16_000)), 1e-6)
    with pytest.raises(ImportError, match=r"needs soundfile.*\[audio\]"):
        audio.read(path)
    with pytest.raises(ImportError, match=r"needs soxr.*\[audio\]"):
        audio.read(tones(), 8_000)


def test_beside_samples_a_file_keeps_its_own_rate(tmp_path):
    path = written(tmp_path, "wav", tones(48_000))
    for read in audio.readers([path, tones(8000)], 8000):
        assert_tones(read(), 1e-3)
    (read,) = audio.readers([path], 8000)
    with pytest.raises(ValueError, match="leave out `sampling_rate`"):
        read()


def test_a_missing_file_is_named_before_any_recording_is_read(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing"):
        audio.readers([tones(), tmp_path / "missing.wav"], None)

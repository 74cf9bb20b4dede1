"""Transcripts as text, subtitles and JSON."""

import html
import json

import pytest

import keras_samplers as ks
from keras_samplers.cli.files.transcripts import render
from keras_samplers.datatypes.transcript import Segment

MARKUP = "a --> b <i>c</i> 1 < 2 &amp; R&D {\\an8}"


def transcript(*segments):
    segments = [Segment(*segment) for segment in segments]
    return ks.Transcript("".join(x.text for x in segments), "de", segments)


TALK = transcript(
    (0.0, 0.1 + 0.2, " Grüß"),
    (1.0, 2.0, " \n"),
    (59.9996, 3599.9999, " dich,\r\n\n Welt."),
    (360_000.02, 360_000.02, " Ende"),
)


def test_text_is_one_line():
    assert render(TALK, "txt", "a.wav") == "Grüß dich, Welt. Ende\n"


def test_subrip_numbers_the_cues_that_have_text():
    assert render(TALK, "srt", "a.wav") == (
        "1\n00:00:00,000 --> 00:00:00,300\nGrüß\n\n"
        "2\n00:01:00,000 --> 01:00:00,000\ndich, Welt.\n\n"
        "3\n100:00:00,020 --> 100:00:00,021\nEnde\n\n"
    )


def test_webvtt_has_its_header_and_decimal_points():
    assert render(TALK, "vtt", "a.wav") == (
        "WEBVTT\n\n"
        "00:00:00.000 --> 00:00:00.300\nGrüß\n\n"
        "00:01:00.000 --> 01:00:00.000\ndich, Welt.\n\n"
        "100:00:00.020 --> 100:00:00.021\nEnde\n\n"
    )


def test_cues_never_start_before_an_earlier_one():
    lines = render(transcript((5, 6, "a"), (4, 7, "b")), "vtt", "a.wav").splitlines()
    assert lines[5] == "00:00:05.000 --> 00:00:07.000"


def test_markup_stays_text_in_webvtt():
    text = render(transcript((0, 1, MARKUP)), "vtt", "a.wav").splitlines()[3]
    assert not {"<", ">"} & set(text)
    assert html.unescape(text) == MARKUP


def test_markup_stays_text_in_subrip():
    text = render(transcript((0, 1, MARKUP)), "srt", "a.wav").splitlines()[2]
    assert not [x for x in ("-->", "<i", "</", "&amp", "{\\") if x in text]
    assert text.replace("\u2060", "") == MARKUP
    assert "1 < 2" in text
    assert "R&D" in text


@pytest.mark.parametrize(
    ("file_format", "expected"), [("txt", "\n"), ("srt", ""), ("vtt", "WEBVTT\n\n")]
)
def test_silence_gives_a_valid_file(file_format, expected):
    assert render(transcript((0, 30, " ")), file_format, "a.wav") == expected


def test_json_is_one_line_with_the_transcript_as_it_is():
    path = "latin-1 \udce9.wav"
    (line,) = render(transcript((0, 1.5, " ü\n")), "json", path).encode().splitlines()
    assert json.loads(line) == {
        "file": path,
        "text": " ü\n",
        "language": "de",
        "segments": [{"start": 0, "end": 1.5, "text": " ü\n"}],
    }

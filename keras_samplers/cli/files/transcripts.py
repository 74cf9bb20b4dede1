"""Writes a `Transcript` as plain text, subtitles or JSON."""

import dataclasses
import html
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from keras_samplers.datatypes.transcript import Transcript

FORMATS = ("txt", "srt", "vtt", "json")

# SubRip has no escapes. So an invisible character goes inside whatever a player would
# take for a line of times, a tag or an entity.
_SRT_MARKUP = re.compile(r"--(?=>)|<(?=[/A-Za-z])|&(?=#?\w+;)|\{(?=\\)")
_WORD_JOINER = "\u2060"


class _Cue(NamedTuple):
    """One subtitle. Its times are in milliseconds, and its text is one line."""

    start: int
    end: int
    text: str


def render(transcript: Transcript, file_format: str, audio_path: str) -> str:
    """The content of a file in one of `FORMATS`. Only JSON records `audio_path`."""
    if file_format == "json":
        record = {"file": audio_path} | dataclasses.asdict(transcript)
        line = json.dumps(record, ensure_ascii=False)
        # The bytes of a path that are not UTF-8 become JSON's escapes.
        return line.encode(errors="backslashreplace").decode() + "\n"
    if file_format == "srt":
        return _srt(transcript)
    if file_format == "vtt":
        return _vtt(transcript)
    return _one_line(transcript.text) + "\n"


def _srt(transcript: Transcript) -> str:
    blocks = []
    for number, cue in enumerate(_cues(transcript), 1):
        text = _SRT_MARKUP.sub(rf"\g<0>{_WORD_JOINER}", cue.text)
        blocks.append(f"{number}\n{_times(cue, ',')}\n{text}\n\n")
    return "".join(blocks)


def _vtt(transcript: Transcript) -> str:
    blocks = ["WEBVTT\n\n"]
    for cue in _cues(transcript):
        blocks.append(f"{_times(cue, '.')}\n{html.escape(cue.text, quote=False)}\n\n")
    return "".join(blocks)


def _cues(transcript: Transcript) -> Iterator[_Cue]:
    """The segments that have text. Cues must start in order, and last a while."""
    start = 0
    for segment in transcript.segments:
        if text := _one_line(segment.text):
            start = max(round(segment.start * 1000), start)
            yield _Cue(start, max(round(segment.end * 1000), start + 1), text)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _times(cue: _Cue, decimal_mark: str) -> str:
    start = _timestamp(cue.start, decimal_mark)
    end = _timestamp(cue.end, decimal_mark)
    return f"{start} --> {end}"


def _timestamp(milliseconds: int, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(milliseconds, 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_mark}{milliseconds:03}"

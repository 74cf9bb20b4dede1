"""`Transcript`: the text of one recording, with its times."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Segment:
    """A stretch of speech, usually a sentence or a part of one.

    Attributes:
        start: When it begins, in seconds from the start of the recording.
        end: When it ends, likewise.
        text: What was said.
    """

    start: float
    end: float
    text: str


@dataclasses.dataclass(frozen=True)
class Transcript:
    """What `transcribe` gives for each recording, in plain Python.

    Attributes:
        text: All that was said.
        language: The code of the spoken language, such as `"en"`, as it was given or
            detected.
        segments: The same text in pieces, in order. Each has its `start` and `end` in
            seconds, and its `text`.
    """

    text: str
    language: str
    segments: list[Segment]

"""Splits the tokens of one window into timed segments, by Transformers' rules."""

import itertools
from typing import NamedTuple

import numpy as np

from keras_samplers.speech.features import FRAMES_PER_POSITION


class TokenSegment(NamedTuple):
    """A segment's tokens, timestamps included, and its times in frames of 10 ms."""

    start: int
    end: int
    token_ids: list[int]


def split_window(
    token_ids: list[int], first_timestamp_id: int, num_frames: int
) -> tuple[list[TokenSegment], int]:
    """Returns a window's finished segments, and how many of its frames they cover.

    Two timestamps in a row end one segment and begin the next. Unless a single
    timestamp closes the last segment, the window has cut that short, so it is left for
    the next window.

    Args:
        token_ids: What the model generated, without the end token.
        first_timestamp_id: The token for the time 0.
        num_frames: The window's real frames.

    >>> split_window([100, 7, 150, 160, 8], first_timestamp_id=100, num_frames=3000)
    ([TokenSegment(start=0, end=100, token_ids=[100, 7, 150, 160])], 100)
    """

    def frame_of(token_id: int) -> int:
        return (token_id - first_timestamp_id) * FRAMES_PER_POSITION

    is_timestamp = [token_id >= first_timestamp_id for token_id in token_ids]
    pairs = enumerate(itertools.pairwise(is_timestamp), start=1)
    boundaries = [index for index, pair in pairs if all(pair)]
    if not boundaries:
        times = [frame_of(x) for x in token_ids if x >= first_timestamp_id]
        # Transformers rounds this down in float32, so at times one step too far.
        steps = np.float32(num_frames) * np.float32(0.01) / np.float32(0.02)
        window_end = int(steps) * FRAMES_PER_POSITION
        end = times[-1] if times and times[-1] else window_end
        return [TokenSegment(0, end, token_ids)], num_frames

    is_closed = is_timestamp[-2:] == [False, True]
    if is_closed:
        boundaries.append(len(token_ids))
    pieces = [token_ids[i:j] for i, j in itertools.pairwise([0, *boundaries])]
    segments = [TokenSegment(frame_of(x[0]), frame_of(x[-1]), x) for x in pieces]
    if is_closed:
        return segments, num_frames
    segments[-1].token_ids.append(token_ids[boundaries[-1]])
    return segments, segments[-1].end or num_frames  # It must move on.

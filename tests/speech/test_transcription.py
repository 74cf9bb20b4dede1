"""How a window's tokens become segments, and the models that cannot transcribe."""

import keras
import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.speech.segments import split_window


@pytest.mark.parametrize(
    ("token_ids", "times", "covered"),
    [
        ([105, 1, 120, 130, 2, 140], [(10, 40), (60, 80)], 3000),
        ([105, 1, 120, 130, 2, 140, 150], [(10, 40), (60, 80)], 80),
        ([105, 1, 120, 130, 2], [(10, 40)], 40),
        ([105, 1, 120], [(0, 40)], 3000),
        ([105, 1], [(0, 10)], 3000),
        ([100, 1], [(0, 3000)], 3000),
        ([], [(0, 3000)], 3000),
        ([100, 100], [(0, 0)], 3000),
    ],
)
def test_a_window_covers_its_finished_segments(token_ids, times, covered):
    segments, frames = split_window(token_ids, 100, 3000)
    assert ([(x.start, x.end) for x in segments], frames) == (times, covered)


def test_a_model_that_is_no_whisper_is_refused():
    model = ks.Generator(keras.Sequential([keras.layers.Embedding(4, 4)]))
    with pytest.raises(ValueError, match="`transcribe` needs a Whisper"):
        model.transcribe(np.zeros(16_000))

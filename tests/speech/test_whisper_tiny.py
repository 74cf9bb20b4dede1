"""The real whisper-tiny gives Transformers' tokens and segments."""

import numpy as np
import pytest

import keras_samplers as ks
from tests.support import array, speech
from tests.support.whisper import Peer, segments_of

pytestmark = [pytest.mark.hub, pytest.mark.peers, pytest.mark.slow]
NAME = "openai/whisper-tiny"


def case(recording, num_beams, turns, **options):
    marks = [pytest.mark.turns(turns)] if turns > 1 else []
    name = "-".join(map(str, [recording, num_beams, *options]))
    return pytest.param(recording, num_beams, options, marks=marks, id=name)


@pytest.fixture(scope="module")
def model():
    return ks.Generator.from_preset(f"hf://{NAME}")


@pytest.fixture(scope="module")
def peer():
    return Peer(NAME)


@pytest.mark.parametrize(
    ("recording", "num_beams", "options"),
    [
        case("short", 1, 1),
        case("silence", 1, 2),
        case("german", 1, 2, language="German", task="translate"),
        case("long", 1, 2),
        case("long", 1, 6, language="en", prompt="A trip, in winter."),
        case("short", 5, 2, language="en"),
        case("german", 5, 4),
        case("silence", 5, 4, language="en"),
        case("long", 5, 12, language="en"),
        case("long", 5, 12),
    ],
)
def test_the_segments_are_transformers(model, peer, recording, num_beams, options):
    is_silent = recording == "silence"
    samples = np.zeros(80_000, "float32") if is_silent else speech.samples(recording)
    sampler = "beam" if num_beams > 1 else None
    transcript = model.transcribe(samples, sampler=sampler, **options)
    expected = peer.segments(samples, num_beams=num_beams, **options)
    assert segments_of(transcript) == expected
    assert transcript.text == "".join(text for _, _, text in expected)
    assert transcript.language == ("de" if recording == "german" else "en")


@pytest.mark.turns(2)
def test_plain_generate_gives_transformers_tokens(model, peer):
    samples = speech.samples("german")
    result = model.decode(samples)
    token_ids = array(result.token_ids)[0, 0, : array(result.lengths)[0, 0]]
    assert token_ids.tolist() == peer.generate(samples)

"""Each style of encoder-decoder gives the tokens of a loop that is written by hand."""

import functools

import keras
import numpy as np
import pytest

import keras_samplers as ks
from tests.support import encoder_decoders as toys
from tests.support import oracle
from tests.support.encoder_decoders import END, START, STYLES, ByHand
from tests.support.models import FEW_STEPS, generator, shared_generator, shared_model

STEPS = 6
BEAMS = ks.BeamSampler(3, **toys.BEAM_SETTINGS)
each_style = pytest.mark.parametrize("style", STYLES, ids=lambda x: x.__name__)
# The styles of Keras's tutorials run at every commit.
ALWAYS = (toys.hub_layers, toys.custom_layers, toys.captioner, toys.hub_captioner)
# One with a KV cache on floats, and one without on ids.
two_styles = pytest.mark.parametrize(
    "style", [toys.hub_captioner, toys.custom_layers], ids=lambda x: x.__name__
)


@functools.cache
def by_hand(style):
    return [ByHand(shared_model(style), source) for source in STYLES[style]]


def quick(style):
    return shared_generator(style, **FEW_STEPS)


@pytest.mark.parametrize(
    "style",
    [
        pytest.param(x, marks=() if x in ALWAYS else pytest.mark.turns(3))
        for x in STYLES
    ],
    ids=lambda x: x.__name__,
)
def test_a_batch_gives_what_each_source_gives_alone(style):
    sources = STYLES[style]
    answers = quick(style).generate(sources, max_new_tokens=STEPS, details=True)
    for answer, model in zip(answers, by_hand(style), strict=True):
        assert answer.token_ids == model.greedy(STEPS)
        expected = oracle.log_probs(model, [START], answer.token_ids)
        np.testing.assert_allclose(answer.token_log_probs, expected, atol=1e-4)
    assert len({tuple(answer.token_ids) for answer in answers}) > 1
    assert quick(style)._adapter().is_fast == (style in toys.CACHED_STYLES)


@each_style
@pytest.mark.turns(3)
def test_beams_in_each_mode(style, mode):
    answers = shared_generator(style, **mode).generate(
        STYLES[style], sampler=BEAMS, max_new_tokens=STEPS
    )
    assert answers == [model.beams(STEPS) for model in by_hand(style)]


@two_styles
def test_enough_beams_find_the_best_of_all_sequences(style):
    model = by_hand(style)[0]
    best = oracle.all_sequences(model, [START], 2, lambda x: x[-1:] == (END,), float)
    sampler = ks.BeamSampler(toys.VOCAB, **toys.BEAM_SETTINGS)
    answer = quick(style).generate(
        STYLES[style][0], sampler=sampler, max_new_tokens=2, details=True
    )
    assert answer.token_ids == best[0][1]
    assert answer.score == pytest.approx(best[0][0], abs=1e-4)


@each_style
@pytest.mark.turns(3)
def test_score(style):
    targets = [[4, 5, END], [9], [1, 1, 7, 8]]
    scores = quick(style).score(STYLES[style], targets)
    pairs = zip(by_hand(style), targets, strict=True)
    expected = [sum(oracle.log_probs(model, [START], ids)) for model, ids in pairs]
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@each_style
@pytest.mark.turns(3)
def test_a_loaded_model_answers_alike(style, tmp_path):
    quick(style).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    answers = loaded.generate(STYLES[style], max_new_tokens=STEPS)
    assert answers == [model.greedy(STEPS) for model in by_hand(style)]


@two_styles
def test_a_waiting_source_takes_the_row_of_one_that_has_ended(style):
    order = [0, 1, 2, 1, 0]
    limits = [5, 4, 6, 7, 4]
    answers = quick(style).generate(
        [STYLES[style][i] for i in order],
        sampler=BEAMS,
        max_new_tokens=limits,
        batch_size=2,
        verbose=False,
    )
    pairs = zip(order, limits, strict=True)
    assert answers == [by_hand(style)[i].beams(limit) for i, limit in pairs]


@two_styles
def test_a_stream_has_no_start_token(style):
    pieces = quick(style).stream(STYLES[style][0], max_new_tokens=STEPS)
    assert list(pieces) == [[token] for token in by_hand(style)[0].greedy(STEPS)]


@two_styles
@pytest.mark.turns(2)
@pytest.mark.parametrize(
    "sampler",
    [
        ks.ContrastiveSampler(k=3, alpha=0.0),
        ks.PromptLookupSampler(base_sampler="greedy"),
        ks.TopPSampler(1e-6),
    ],
    ids=lambda x: type(x).__name__,
)
def test_samplers_whose_settings_make_them_greedy(style, sampler):
    answers = quick(style).generate(
        STYLES[style], sampler=sampler, max_new_tokens=STEPS
    )
    assert answers == [model.greedy(STEPS) for model in by_hand(style)]


@pytest.mark.turns(2)
def test_contrastive_search_compares_the_inputs_of_the_head():
    net = shared_model(toys.custom_layers)
    hidden = keras.Model(net.model.input, net.model.layers[-1].input)
    states = ByHand(ks.EncoderDecoder(hidden, start_token_id=START), toys.SOURCES[0])
    model = ByHand(net, toys.SOURCES[0])
    model.state = states.logits
    sampler = ks.ContrastiveSampler(k=4, alpha=0.7)
    answer = quick(toys.custom_layers).generate(
        toys.SOURCES[0], sampler=sampler, max_new_tokens=STEPS
    )
    assert answer == oracle.contrastive(model, [START], STEPS, 4, 0.7, [END])
    assert answer != model.greedy(STEPS)


@pytest.mark.turns(2)
def test_a_draft_changes_no_token():
    drafted = generator(
        shared_model(toys.custom_layers),
        ks.SpeculativeSampler(base_sampler="greedy"),
        draft_model=shared_model(toys.subclassed),
        **FEW_STEPS,
    )
    answers = drafted.generate(toys.SOURCES, max_new_tokens=STEPS)
    assert answers == [model.greedy(STEPS) for model in by_hand(toys.custom_layers)]


@pytest.mark.turns(2)
def test_an_ensemble_averages_its_members_probabilities():
    styles = toys.custom_layers, toys.subclassed
    ensemble = ks.Generator.ensemble([shared_model(style) for style in styles])
    ensemble.compile(sampler="greedy", **FEW_STEPS)
    answer = ensemble.generate(toys.SOURCES[0], max_new_tokens=3, details=True)
    members = [
        oracle.log_probs(by_hand(x)[0], [START], answer.token_ids) for x in styles
    ]
    expected = np.log(np.exp(members).mean(axis=0))
    np.testing.assert_allclose(answer.token_log_probs, expected, atol=1e-4)


@pytest.mark.parametrize("style", [toys.custom_layers, toys.subclassed])
def test_the_encoder_runs_once(style):
    eager = shared_generator(style, run_eagerly=True)
    eager.generate(toys.SOURCES, max_new_tokens=1)
    encoder = eager.model.model.get_layer("encoder")
    before = encoder.calls
    eager.generate(toys.SOURCES, sampler=BEAMS, max_new_tokens=4, stop_token_ids=None)
    assert encoder.calls == before + 1


def test_an_answer_ends_with_the_decoders_table_of_positions():
    answer = quick(toys.custom_layers).generate(toys.SOURCES[0], stop_token_ids=None)
    assert answer == oracle.greedy(
        by_hand(toys.custom_layers)[0], [START], toys.TARGET_POSITIONS - 1
    )

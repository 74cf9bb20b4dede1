"""BART and T5 checkpoints whose decoder has another depth than their encoder."""

import json
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.models.adapters.choice import adapter_for
from keras_samplers.models.adapters.fast_path import FastAdapter
from tests.support import array, exports, peer_checkpoints
from tests.support.tiny_configs import TINY_CONFIGS

pytestmark = [pytest.mark.hub, pytest.mark.peers, pytest.mark.slow]
# With dropout, one step of training may lower the score that it aims to raise.
BART = TINY_CONFIGS["bart"] | {"dropout": 0.0}
T5 = TINY_CONFIGS["t5"] | {"dropout_rate": 0.0}
BYT5 = T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
CONFIGS = {
    "shallow_bart": BART | {"encoder_layers": 3, "decoder_layers": 1},
    "shallow_t5": BYT5 | {"num_layers": 3, "num_decoder_layers": 1},
    "deep_bart": BART | {"encoder_layers": 1, "decoder_layers": 2},
    "deep_t5": T5 | {"num_layers": 1, "num_decoder_layers": 2},
}
PAIR = {"encoder_text": ["the fox ran"], "decoder_text": ["home home home"]}


class Case(NamedTuple):
    folder: Path
    ours: ks.Generator
    peer: Any


@pytest.fixture(scope="module", params=CONFIGS)
def case(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    peer_checkpoints.write(folder, CONFIGS[request.param])
    ours = peer_checkpoints.load(folder)
    return Case(folder, ours, peer_checkpoints.load_peer(folder))


def test_the_fast_path_answers_as_in_transformers(case):
    assert isinstance(adapter_for(case.ours.model), FastAdapter)
    peer_checkpoints.compare(case.ours, case.peer)


def test_there_is_no_weight_that_transformers_lacks(case):
    # Transformers' BART has two unused rows in each of its two position tables.
    is_bart = case.peer.config.model_type == "bart"
    unused = 4 * BART["d_model"] if is_bart else 0
    # KerasHub's T5 needs a second table for a tied head that is not scaled.
    table = case.ours.model.backbone.token_embedding
    copied = 0 if table.tie_weights else table.input_dim * table.output_dim
    expected = case.peer.num_parameters() - unused + copied
    assert case.ours.model.count_params() == expected


def test_keras_hubs_own_cache_answers_as_in_transformers(case):
    ours = peer_checkpoints.load(case.folder)
    layer = ours.model.backbone.decoder_transformer_layers[0]
    layer.get_config = layer.get_config  # Any patch takes it off the fast path.
    assert not isinstance(adapter_for(ours.model), FastAdapter)
    peer_checkpoints.compare(ours, case.peer)


@pytest.mark.turns(2)
def test_a_trained_lora_survives_pickling(case):
    ours = peer_checkpoints.load(case.folder)
    ours.enable_lora(2)
    ours.compile(optimizer=keras.optimizers.SGD(0.1), run_eagerly=True)
    before = ours.score(*PAIR.values())
    ours.fit(PAIR, verbose=0)
    after = ours.score(*PAIR.values())
    assert after > before
    copy = pickle.loads(pickle.dumps(ours))
    assert copy.score(*PAIR.values()) == pytest.approx(after, abs=1e-4)


@pytest.mark.turns(4)
def test_a_new_process_loads_it(case, tmp_path):
    case.ours.compile(run_eagerly=True)
    case.ours.save(tmp_path / "model.keras")
    script = f"""
import keras, keras_samplers
model = keras.saving.load_model({str(tmp_path / "model.keras")!r})
print(model.score("the fox ran", "home"))
"""
    output = subprocess.check_output([sys.executable, "-c", script])
    expected = case.ours.score("the fox ran", "home")
    assert float(output) == pytest.approx(expected, abs=1e-4)


@pytest.mark.turns(4)
@pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="Export needs it.")
def test_an_exported_file_answers_as_in_transformers(case, tmp_path):
    case.ours.compile(sampler="greedy", run_eagerly=True)
    file = exports.export(case.ours, tmp_path, 24, stop_token_ids=None).loaded
    result = file.decode(peer_checkpoints.prompt(), max_new_tokens=3)
    length = array(result.lengths)[0, 0]
    ids = array(result.token_ids)[0, 0, :length].tolist()
    expected = peer_checkpoints.peer_log_probs(case.peer, ids)[-4:-1].max(1)
    actual = array(result.token_log_probs)[0, 0, length - 3 : length]
    np.testing.assert_allclose(actual, expected, atol=peer_checkpoints.TOLERANCE)


@pytest.mark.parametrize("model_type", ["bart", "t5"])
def test_equal_depths_keep_keras_hubs_own_class(model_type, tmp_path):
    peer_checkpoints.write(tmp_path, TINY_CONFIGS[model_type])
    backbone = peer_checkpoints.load(tmp_path).model.backbone
    assert type(backbone).__module__.startswith("keras_hub.")


@pytest.mark.parametrize(
    ("name", "key", "value", "message"),
    [
        ("shallow_bart", "decoder_layers", 0, "Received: decoder_layers=0"),
        ("shallow_t5", "num_decoder_layers", "1", "Received: num_decoder_layers='1'"),
        ("shallow_bart", "decoder_layers", 2, "lacks the tensor decoder.layers.1."),
        ("deep_t5", "num_decoder_layers", 1, "no place for the tensor decoder.block.1"),
    ],
)
def test_a_wrong_depth_is_refused(name, key, value, message, tmp_path):
    peer_checkpoints.write(tmp_path, CONFIGS[name])
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS[name] | {key: value}))
    with pytest.raises(ValueError, match=message):
        peer_checkpoints.load(tmp_path)

"""What users stored with a release opens whole in every later one.

The files in `stored/` are never changed or made again. A new format adds its own.
"""

import json
import pickle
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers import cli
from keras_samplers.samplers.registry import CLASSES
from tests.support import array

STORED = Path(__file__).with_name("stored") / "1"
CONFIGS = json.loads((STORED / "samplers.json").read_text())


@keras.saving.register_keras_serializable(package="stored")
class Shift(ks.LogitsProcessor):
    def __init__(self, amount):
        self.amount = amount

    def __call__(self, logits, context):
        return logits + self.amount

    def get_config(self):
        return {"amount": self.amount}


def assert_holds(found, stored):
    """Every stored value is in `found`, which may have more keys."""
    if isinstance(stored, dict):
        for key in stored.keys() - {"module"}:
            assert_holds(found[key], stored[key])
    else:
        assert found == stored


@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config["class_name"])
def test_a_config_keeps_every_setting(config):
    assert_holds(ks.serialize(ks.deserialize(config)), config)


def test_every_class_has_a_stored_config():
    stored = {config["class_name"] for config in CONFIGS}
    assert stored == {cls.__name__ for cls in CLASSES.values()}


def test_a_pickle_keeps_its_settings_and_seed_state():
    sampler = pickle.loads((STORED / "sampler.pickle").read_bytes())
    assert repr(sampler) == "TopPSampler(p=0.5, seed=7, logit_bias={2: 1.5})"
    assert array(sampler.variables[0]).tolist() == [7, 1]


@pytest.mark.parametrize("compile", [True, False])
def test_a_keras_file_keeps_weights_tokenizer_sampler_and_mode(compile):
    """Its model gives the next letter, and its stop sequence is `de`."""
    loaded = keras.saving.load_model(STORED / "generator.keras", compile=compile)
    assert repr(loaded.sampler) == (
        "TopPSampler(p=0.5, seed=7, logit_bias={2: 1.5}, stop_sequences=[[5, 6]])"
    )
    assert loaded.run_eagerly
    assert loaded.generate(["a", "jk"], max_new_tokens=3) == ["abcd", "jklmn"]
    assert loaded.generate("b") == "bcde"
    if compile:
        assert int(loaded.optimizer.iterations.numpy()) == 1


def test_an_ensemble_keeps_its_members_and_weights():
    loaded = keras.saving.load_model(STORED / "ensemble.keras")
    result = loaded.decode([0], max_new_tokens=1)  # 3 to 1, of [.2, .8] and [.6, .4].
    assert array(result.token_ids).tolist() == [[[0, 1]]]
    np.testing.assert_allclose(np.exp(array(result.scores)), 0.7, atol=1e-5)


def test_an_unfinished_output_resumes(tmp_path):
    output = Path(shutil.copy(STORED / "unfinished.jsonl", tmp_path))
    before = output.read_text().splitlines()
    flags = f"--resume --scores --max-new-tokens 2 --stop z --seed 3 -o {output}"
    files = ["--model", str(STORED / "generator.keras"), "-i", str(STORED / "in.jsonl")]
    assert cli.main(["generate", *flags.split(), *files]) == 0
    after = output.read_text().splitlines()
    assert after[:2] == before[:2]
    assert [json.loads(line)["text"] for line in after] == ["abc", "fgh", "ijkl"]

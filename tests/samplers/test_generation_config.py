import json

import pytest

import keras_samplers as ks

NOISE = {
    "_from_model_config": True,
    "bos_token_id": 1,
    "eos_token_id": [2, 3],
    "max_length": 99,
    "use_cache": True,
    "transformers_version": "4.55.4",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, ks.GreedySampler()),
        ({"temperature": 0.5, "top_p": 0.9, "eta_cutoff": 0.1}, ks.GreedySampler()),
        ({"do_sample": True}, ks.RandomSampler(top_k=50)),
        ({"do_sample": True, "top_k": 0, "min_p": 0.1}, ks.RandomSampler(min_p=0.1)),
        ({"do_sample": True, "top_k": None}, ks.RandomSampler()),
        (
            {"do_sample": True, "epsilon_cutoff": 3e-4, "eta_cutoff": 0.0},
            ks.RandomSampler(top_k=50, epsilon_cutoff=3e-4),
        ),
        (
            {"do_sample": True, "top_k": None, "transformers_version": "5.1"},
            ks.RandomSampler(top_k=50),
        ),
        (
            {
                "num_beams": 4,
                "length_penalty": 2.0,
                "early_stopping": True,
                "min_length": 0,
            },
            ks.BeamSampler(4, length_penalty=2.0, early_stopping=True),
        ),
        (
            {"num_beams": 4, "num_beam_groups": 2, "diversity_penalty": 0.5},
            ks.GroupBeamSampler(4, 2, 0.5),
        ),
        (
            {"num_beams": 4, "min_length": 56, "no_repeat_ngram_size": 3}
            | {"forced_bos_token_id": 0, "forced_eos_token_id": 2},  # As BART's.
            ks.BeamSampler(
                4,
                min_length=56,
                no_repeat_ngram_size=3,
                forced_first_token_id=0,
                forced_last_token_id=2,
            ),
        ),
        (
            {"num_beams": 4, "bad_words_ids": [[58100]], "renormalize_logits": True}
            | {"forced_eos_token_id": 0},  # As Marian's.
            ks.BeamSampler(
                4, banned_sequences=[[58100]], renormalize=True, forced_last_token_id=0
            ),
        ),
        (
            {
                "num_beams": 8,
                "length_penalty": 0.6,
                "forced_eos_token_id": [1],
            },  # Pegasus.
            ks.BeamSampler(8, length_penalty=0.6, forced_last_token_id=1),
        ),
        (
            {"min_length": 1, "stop_strings": ["\n"], "begin_suppress_tokens": [220]},
            ks.GreedySampler(min_length=1, begin_banned_token_ids=[220]),
        ),
        ({"min_length": 9, "min_new_tokens": 2}, ks.GreedySampler(min_new_tokens=2)),
        ({"penalty_alpha": 0.6, "top_k": 4}, ks.ContrastiveSampler(4, 0.6)),
        (
            {
                "repetition_penalty": 1.1,
                "suppress_tokens": [7],
                "bad_words_ids": [[2], [5, 6]],
                "sequence_bias": [[[9], -1.0]],
                "min_new_tokens": 3,
            },
            ks.GreedySampler(
                repetition_penalty=1.1,
                banned_token_ids=[7],
                banned_sequences=[[5, 6]],
                logit_bias={9: -1.0},
                min_new_tokens=3,
            ),
        ),
    ],
)
def test_the_sampler_that_transformers_would_use(config, expected):
    sampler = ks.from_generation_config(NOISE | config)
    assert ks.serialize(sampler) == ks.serialize(expected)


@pytest.mark.parametrize(
    "config",
    [
        {"forced_eos_token_id": [1, 2]},
        {"encoder_no_repeat_ngram_size": 3},
        {"sequence_bias": [[[1, 2], 1.0]]},
        {"do_sample": True, "top_h": 0.4},
        {"num_beams": 2, "do_sample": True},
    ],
    ids=str,
)
def test_a_key_that_cannot_be_honoured_is_named(config):
    key = list(config)[-1]
    with pytest.raises(ValueError, match=f"Received: {key}="):
        ks.from_generation_config(config)
    with pytest.warns(UserWarning, match=f"ignored: {key}="):
        ks.from_generation_config(config, strict=False)


def test_an_unknown_key_is_named():
    with pytest.warns(UserWarning, match="chat_format"):
        ks.from_generation_config({"chat_format": "chatml"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_and_folders(encoding, tmp_path):
    path = tmp_path / "generation_config.json"
    path.write_text(json.dumps({"num_beams": 3}, indent=2), encoding, newline="\r\n")
    assert ks.from_generation_config(str(path)).num_beams == 3
    assert ks.from_generation_config(tmp_path).num_beams == 3


@pytest.mark.parametrize("text", ["", "{", "[1]"])
def test_a_bad_file_is_named(text, tmp_path):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(ValueError, match=r"bad\.json"):
        ks.from_generation_config(tmp_path / "bad.json")


@pytest.mark.hub
@pytest.mark.slow
def test_a_checkpoint_on_the_hub():
    sampler = ks.from_generation_config("hf://facebook/bart-large-cnn")
    assert (sampler.num_beams, sampler.min_length, sampler.length_penalty) == (4, 56, 2)

"""Tiny checkpoints that Transformers itself wrote give its tokens and its scores."""

import functools
import shutil

import keras
import numpy as np
import pytest

import keras_samplers as ks
from tests.support import array
from tests.support.checkpoints import VOCAB, write_tokenizer

pytestmark = [pytest.mark.hub, pytest.mark.peers, pytest.mark.slow]
CAUSAL = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
CAUSAL |= {"num_attention_heads": 2, "num_key_value_heads": 1, "rms_norm_eps": 0.05}
CAUSAL |= {"head_dim": 8, "initializer_range": 0.3}
T5 = {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 2, "num_heads": 2}
T5 |= {"decoder_start_token_id": 0}
BART = {"d_model": 16, "init_std": 0.3, "max_position_embeddings": 64} | {
    f"{side}_{size}": x
    for side in ("encoder", "decoder")
    for size, x in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 24))
}
ROPE = {
    "rope_type": "llama3",
    "rope_theta": 50.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
}
ROPE |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}
SUMMARY = {"num_beams": 3, "max_length": 9, "min_length": 6, "length_penalty": 2.0}
SUMMARY |= {
    "forced_bos_token_id": 1,
    "forced_eos_token_id": 2,
    "no_repeat_ngram_size": 2,
}
SUMMARY |= {"begin_suppress_tokens": list(range(5, 200)), "renormalize_logits": True}
GEMMA = CAUSAL | {"query_pre_attn_scalar": 8}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
SHORT = {"max_new_tokens": 6}
# For each case: the `model_type`, the config and the generation config.
CASES = {
    "llama": ("llama", CAUSAL | {"rope_parameters": ROPE}, SHORT),
    "qwen2": ("qwen2", CAUSAL, SHORT | {"repetition_penalty": 1.5}),
    "qwen3": ("qwen3", CAUSAL, SHORT),
    "mistral": ("mistral", CAUSAL, SHORT),
    "gemma": ("gemma", CAUSAL, SHORT),
    "gemma2": ("gemma2", GEMMA, SHORT),
    "gemma3": ("gemma3_text", GEMMA, SHORT),
    "smollm3": ("smollm3", CAUSAL, SHORT),
    "qwen3_moe": ("qwen3_moe", CAUSAL | EXPERTS, SHORT),
    "gpt2": ("gpt2", {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_inner": 8}, SHORT),
    "t5": ("t5", T5, SUMMARY),
    "flan": (
        "t5",
        T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
        SHORT,
    ),
    "bart": ("bart", BART, SUMMARY),
}


def write(folder, case):
    """Writes the case's checkpoint, and returns Transformers' model of it."""
    import torch
    import transformers

    kind, sizes, generation = CASES[case]
    ids = {"vocab_size": VOCAB, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, **sizes | ids)
    cls = (
        "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
    )
    torch.manual_seed(0)
    peer = getattr(transformers, cls).from_config(config).eval()
    peer.generation_config.update(**generation)
    peer.save_pretrained(folder, max_shard_size="20KB")
    write_tokenizer(folder, "unigram" if config.is_encoder_decoder else "bytes")
    return peer


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """`checkpoint(case)` gives its folder and Transformers' model, written once."""

    @functools.cache
    def written(case):
        folder = tmp_path_factory.mktemp(case)
        return folder, write(folder, case)

    return written


@pytest.mark.parametrize("case", CASES)
def test_the_models_own_sampler_gives_transformers_tokens(case, checkpoint, tmp_path):
    import torch

    folder, peer = checkpoint(case)
    ours = ks.Generator.from_preset(folder)
    ours.compile(sampler="model", run_eagerly=True)
    if case in ("qwen3", "flan", "bart"):
        ours.save(tmp_path / "model.keras")
        ours = keras.saving.load_model(tmp_path / "model.keras")
    texts = ["the fox ran home . is it", "home"]
    result = ours.decode(texts)
    for row, ids in enumerate(ours.tokenize(texts)):
        ids = torch.tensor([ids])
        expected = peer.generate(
            ids,
            attention_mask=ids >= 0,
            return_dict_in_generate=True,
            output_scores=True,
            output_logits=True,
        )
        sequence = array(result.token_ids)[row, 0, : array(result.lengths)[row, 0]]
        assert sequence.tolist() == expected.sequences[0].tolist()
        score = getattr(expected, "sequences_scores", None)
        if score is None:
            steps = torch.cat(expected.logits).log_softmax(-1)
            score = steps[range(len(steps)), expected.sequences[0, -len(steps) :]].sum()
        assert array(result.scores)[row, 0] == pytest.approx(score.item(), abs=2e-3)


def test_a_seq2seq_model_is_trained_on_what_transformers_would_be(checkpoint):
    import torch

    folder, peer = checkpoint("t5")
    ours = ks.Generator.from_preset(folder)
    pair = {"encoder_text": ["the fox ran"], "decoder_text": ["home home home"]}
    source, target = (torch.tensor(ours.tokenize(x)) for x in pair.values())
    assert target.shape == (1, 4)  # So that no padding is in the mean.
    expected = peer(source, labels=target).loss.item()
    assert ours.evaluate(pair, verbose=0) == pytest.approx(expected, 1e-4)
    assert ours.score(*pair.values()) == pytest.approx([-4 * expected], 1e-4)
    started = ours.decode(pair, max_new_tokens=0)
    assert array(started.token_ids).tolist() == [[[0, *target[0, :3].tolist()]]]


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("t5", "decoder.block.1.layer.1.EncDecAttention.k.weight"),
        ("bart", "model.encoder.layers.0.fc1.bias"),
    ],
)
def test_a_missing_tensor_is_named(case, name, checkpoint, tmp_path):
    from safetensors.numpy import load_file, save_file

    shutil.copytree(checkpoint(case)[0], tmp_path, dirs_exist_ok=True)
    for path in tmp_path.glob("*.safetensors"):
        save_file(
            {k: np.array(x) for k, x in load_file(path).items() if k != name}, path
        )
    with pytest.raises(
        ValueError, match=f"lacks the tensor {name.removeprefix('model.')}"
    ):
        ks.Generator.from_preset(tmp_path)

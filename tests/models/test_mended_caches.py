"""The models whose `generate_step` is wrong, compared with their own uncached pass."""

import functools

import numpy as np
import pytest
from scipy.special import log_softmax

import keras_samplers as ks
from tests.support import array, lay_out
from tests.support.models import FEW_STEPS, generator, shared_generator, shared_model
from tests.support.whole_pass import assert_scored_by, first_sequences

pytestmark = pytest.mark.hub
slow = pytest.mark.slow
turns = pytest.mark.turns

# The id 0 is a token here, which KerasHub's RWKV and EdRec take for padding.
PROMPTS = [[5, 9, 14, 2], [7, 21, 3, 0, 11, 0, 4], [8, 6, 30]]
SOURCES = [[4, 17, 8, 25, 13, 6], [19, 10, 28], [6]]
QWEN = {
    "vocabulary_size": 32,
    "num_layers": 2,
    "hidden_dim": 16,
    "num_query_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 12,
    "partial_rotary_factor": 1.0,
    "rope_max_wavelength": 10,
    "mrope_section": [2, 2, 2],
    "layer_types": ["full_attention", "linear_attention"],
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 4,
    "linear_value_head_dim": 6,
}


def random_task(name, kind="CausalLM", **options):
    from keras_hub import models

    from tests.support import tiny_models

    backbone = getattr(models, f"{name}Backbone")(**options)
    return tiny_models.random_task(getattr(models, name + kind), backbone)


def qwen3_5_moe():
    sizes = {"moe_intermediate_dim": 8, "shared_expert_intermediate_size": 8}
    return random_task("Qwen3_5Moe", **QWEN, **sizes, num_experts=3, top_k=2)


def qwen3_5_with_vision():
    from keras_hub.src.models.qwen3_5.qwen3_5_vision_encoder import Qwen3_5VisionEncoder

    encoder = Qwen3_5VisionEncoder(
        1, 8, 2, 8, patch_size=2, out_hidden_size=16, num_position_embeddings=16
    )
    encoder.build()
    return random_task("Qwen3_5", **QWEN, intermediate_dim=8, vision_encoder=encoder)


def gpt_neo_x():
    sizes = {"num_layers": 2, "num_heads": 2, "hidden_dim": 16, "intermediate_dim": 8}
    return random_task("GPTNeoX", vocabulary_size=32, rotary_percentage=0.5, **sizes)


def edrec():
    sizes = {"hidden_dim": 16, "intermediate_dim": 8, "num_heads": 2}
    layers = {"num_layers_enc": 1, "num_layers_dec": 1}
    return random_task("EdRec", "Seq2SeqLM", vocab_size=32, **sizes, **layers)


def padded_dict(rows, length, prefix=""):
    buffers = lay_out(rows, length)
    return {
        f"{prefix}token_ids": buffers["prompt"],
        f"{prefix}padding_mask": buffers["mask"],
    }


def inputs_for(build, prompts):
    if build is not edrec:
        return prompts
    return padded_dict(SOURCES, 6, "encoder_") | padded_dict(prompts, 12, "decoder_")


def uncached_logits(build, ids, mask):
    if build is not edrec:
        return array(shared_model(build)({"token_ids": ids, "padding_mask": mask}))
    targets = {"decoder_token_ids": ids, "decoder_padding_mask": mask > 0}
    return array(shared_model(build)(padded_dict(SOURCES, 6, "encoder_") | targets))


def assert_as_uncached(build, prompts, sampler, steps=4, **flags):
    result = shared_generator(build, **flags).decode(
        inputs_for(build, prompts),
        sampler=sampler,
        max_new_tokens=steps,
        stop_token_ids=None,
    )
    logits = uncached_logits(build, *first_sequences(result))
    assert_scored_by(lambda row, ids: logits[row], result, prompts, atol=1e-4)
    return result


@pytest.mark.parametrize(
    "build",
    [
        pytest.param("qwen3_5", marks=slow),
        pytest.param(qwen3_5_moe, marks=[slow, turns(4)]),
        pytest.param("rwkv7", marks=[slow, turns(2)]),
        gpt_neo_x,
        pytest.param(edrec, marks=[slow, turns(2)]),
    ],
)
def test_beams_and_scores_of_unequal_prompts(build):
    result = assert_as_uncached(build, PROMPTS, ks.BeamSampler(2), **FEW_STEPS)
    sequences = zip(array(result.token_ids)[:, 0], PROMPTS, strict=True)
    answers = [ids[len(prompt) :][:4].tolist() for ids, prompt in sequences]
    wrapped = shared_generator(build, **FEW_STEPS)
    np.testing.assert_allclose(
        wrapped.score(inputs_for(build, PROMPTS), answers),
        array(result.token_log_probs)[:, 0].sum(axis=-1),
        atol=1e-4,
    )


@pytest.mark.parametrize("build", ["qwen3_5", "rwkv7"])
def test_a_prompt_of_one_token(build):
    assert_as_uncached(build, [[8], [7, 21], [0]], "greedy", 2, **FEW_STEPS)


@slow
@turns(6)
@pytest.mark.parametrize("build", ["qwen3_5", gpt_neo_x])
def test_a_compiled_buffer_grows(build):
    prompts = [[5, 9, 14, 2, 6] * 4, [7, 21, 3] * 8]
    result = assert_as_uncached(build, prompts, "greedy", 120)
    pieces = shared_generator(build).stream(
        prompts, max_new_tokens=120, stop_token_ids=None
    )
    streamed = [token for piece in pieces for token in piece[0]]
    assert streamed == array(result.token_ids)[0, 0, :140].tolist()


@slow
@turns(4)
@pytest.mark.parametrize("build", ["qwen3_5", gpt_neo_x])
def test_contrastive_search_compares_the_models_own_hidden_states(build):
    model = shared_model(build)
    sampler = ks.ContrastiveSampler(4, alpha=0.9)
    wrapped = shared_generator(build, **FEW_STEPS)
    answers = wrapped.generate(PROMPTS, sampler=sampler, max_new_tokens=1)
    for prompt, answer in zip(PROMPTS, answers, strict=True):
        ids = np.array([[*prompt, token] for token in range(32)], "int32")
        inputs = {"token_ids": ids, "padding_mask": np.ones_like(ids)}
        hidden = array(model.backbone(inputs))
        hidden = hidden / np.linalg.norm(hidden, axis=-1, keepdims=True)
        cosines = np.einsum("vtd,vd->vt", hidden[:, :-1], hidden[:, -1]).max(axis=1)
        probabilities = np.exp(log_softmax(array(model(inputs))[0, -2]))
        scores = 0.1 * probabilities - 0.9 * cosines
        assert answer[-1] == max(np.argsort(-probabilities)[:4], key=scores.__getitem__)


@slow
def test_a_model_without_a_cache_verifies_drafts():
    repeating = [[5, 9, 5, 9, 5], [7, 7]]
    assert_as_uncached(gpt_neo_x, repeating, ks.PromptLookupSampler(2), **FEW_STEPS)


@functools.cache
def image_inputs():
    """Two prompts, each with an image of 2 x 2 tokens. The second ends in its image."""
    positions = np.zeros((2, 4, 12), "int32")
    positions[0, :, :6] = [
        [0, 1, 1, 1, 1, 3],
        [0, 1, 1, 1, 1, 3],
        [0, 1, 1, 2, 2, 3],
        [0, 1, 2, 1, 2, 3],
    ]
    positions[1, :, :9] = [
        [0, 1, 2, 3, 4, 5, 5, 5, 5],
        [0, 1, 2, 3, 4, 5, 5, 5, 5],
        [0, 1, 2, 3, 4, 5, 5, 6, 6],
        [0, 1, 2, 3, 4, 5, 6, 5, 6],
    ]
    pixels = np.random.default_rng(0).normal(size=(32, 2, 2, 2, 3))
    return padded_dict([[5, 1, 1, 1, 1, 9], [7, 3, 4, 6, 8, 1, 1, 1, 1]], 12) | {
        "pixel_values": pixels.astype("float32"),
        "image_grid_thw": np.array([[1, 4, 4], [1, 4, 4]], "int32"),
        "vision_indices": np.array([1, 2, 3, 4, 17, 18, 19, 20], "int32"),
        "position_ids": positions,
    }


@slow
@turns(3)
def test_qwen_reads_images_and_continues_their_positions():
    model = shared_model(qwen3_5_with_vision)
    backbone = model.backbone
    inputs = image_inputs()
    wrapped = shared_generator(qwen3_5_with_vision, jit_compile=False)
    result = wrapped.decode(inputs, sampler=ks.BeamSampler(2), stop_token_ids=None)

    ids = array(result.token_ids)[:, 0]
    positions = inputs["position_ids"].copy()
    positions[0, :, 6:] = range(4, 10)
    positions[1, :, 9:] = range(7, 10)
    images = backbone.vision_encoder(inputs["pixel_values"], inputs["image_grid_thw"])
    hidden = backbone.interleave_embeddings(
        images, backbone.token_embedding(ids), inputs["vision_indices"]
    )
    for layer in backbone.transformer_layers:
        hidden = layer(hidden, position_ids=positions)
    logits = array(backbone.token_embedding(backbone.layer_norm(hidden), reverse=True))
    prompts = [ids[0, :6].tolist(), ids[1, :9].tolist()]
    assert_scored_by(lambda row, ids: logits[row], result, prompts, atol=1e-4)

    scorer = shared_generator(qwen3_5_with_vision, **FEW_STEPS)
    np.testing.assert_allclose(
        scorer.score(inputs, [ids[0, 6:].tolist(), ids[1, 9:].tolist()]),
        array(result.token_log_probs)[:, 0].sum(axis=-1),
        atol=1e-4,
    )


@slow
def test_qwen_names_the_images_that_it_cannot_read():
    inputs = image_inputs()
    wrapped = shared_generator(qwen3_5_with_vision, **FEW_STEPS)
    with pytest.raises(ValueError, match="no vision encoder"):
        shared_generator("qwen3_5").generate(inputs)
    with pytest.raises(ValueError, match=r"vision_indices.*each of the 8 image tokens"):
        wrapped.generate(inputs | {"vision_indices": np.arange(3)})
    with pytest.raises(ValueError, match=r"position_ids.shape.*\(2, 4, 12\)"):
        wrapped.generate(inputs | {"position_ids": np.zeros((2, 12), "int32")})
    ensemble = ks.Generator.ensemble([wrapped.model, shared_model("qwen3_5")])
    ensemble.compile(run_eagerly=True)
    with pytest.raises(ValueError, match="takes no images"):
        ensemble.generate(inputs)


def test_a_cached_pass_that_would_be_ignored_is_refused():
    stock = shared_model("qwen3_5")

    class Mine(type(stock)):
        def call_with_cache(self, *args, **kwargs):
            return super().call_with_cache(*args, **kwargs)

    with pytest.raises(ValueError, match="would ignore your `call_with_cache`"):
        generator(Mine(stock.backbone)).generate([5, 9], 4)


LEFT_PADDED = {
    "token_ids": np.array([[3, 3, 5, 0, 0, 0], [7, 21, 3, 30, 0, 0]], "int32"),
    "padding_mask": np.array([[0, 0, 1, 0, 0, 0], [1, 1, 1, 1, 0, 0]], bool),
}


@pytest.mark.parametrize(
    "build", ["llama", pytest.param("rwkv7", marks=slow), gpt_neo_x]
)
def test_left_padding_changes_nothing(build):
    wrapped = shared_generator(build, **FEW_STEPS)
    padded = wrapped.decode(LEFT_PADDED, stop_token_ids=None)
    alone = wrapped.decode([[5]], max_new_tokens=3, stop_token_ids=None)
    np.testing.assert_allclose(
        array(padded.token_log_probs)[0, 0, 3:],
        array(alone.token_log_probs)[0, 0, 1:],
        atol=1e-4,
    )


def test_left_padding_is_refused_where_it_would_be_read():
    ensemble = ks.Generator.ensemble([shared_model("llama"), shared_model("qwen3_5")])
    for wrapped in (shared_generator("qwen3_5"), ensemble):
        with pytest.raises(ValueError, match="`padding_mask` with a gap in row 0"):
            wrapped.generate(LEFT_PADDED)

"""A packed copy of the kernels gives the model's own results, also after a change."""

import weakref

import keras
import pytest

import keras_samplers as ks
from keras_samplers import backend
from keras_samplers.models.adapters.choice import adapter_for
from keras_samplers.models.transformer import packing
from tests.models.transformer.test_families import (
    MODELS,
    assert_as_uncached,
    build,
    shared,
)
from tests.models.transformer.test_prefill import assert_as_one_pass, random_prompts
from tests.support.models import generator

pytestmark = pytest.mark.hub
on_a_tensorflow_cpu = pytest.mark.skipif(
    keras.config.backend() != "tensorflow" or backend.has_accelerator(),
    reason="Nothing else packs.",
)


@pytest.fixture
def packed(monkeypatch):
    """Has models of any size packed, and lists each layer as it is packed."""
    layers = []
    pack = packing._pack
    monkeypatch.setattr(packing, "_MIN_BYTES", 0)
    monkeypatch.setattr(packing, "_COPIES", weakref.WeakValueDictionary())
    monkeypatch.setattr(packing, "_pack", lambda *x: layers.append(x[0]) or pack(*x))
    return layers


@pytest.mark.parametrize("name", MODELS)
def test_each_family_gets_its_own_probabilities(name, packed, monkeypatch):
    """It runs eagerly, where the layout matters as much, and nothing compiles."""
    planner = "keras_samplers.generation.stages.StagePlanner"
    monkeypatch.setattr(f"{planner}._packs_kernels", lambda *_: True)
    assert_as_uncached(shared(name), "greedy", 2, run_eagerly=True)
    assert len(packed) >= 12


@on_a_tensorflow_cpu
def test_kernels_are_packed_again_only_when_a_weight_changes(packed):
    live = generator(build("qwen3", num_layers=1))
    prompts = random_prompts(3, 5)
    assert_as_one_pass(live, prompts)
    assert_as_one_pass(live, prompts)
    packing.KernelPacker(adapter_for(live.model).transformer).kernels()  # Another's.
    assert len(packed) == 8  # Those of attention, of the MLP and of the head.
    for layer in (packed[0], packed[-1]):
        layer.kernel.assign(-layer.kernel)
        assert_as_one_pass(live, prompts)
    assert len(packed) == 24


@on_a_tensorflow_cpu
@pytest.mark.slow
def test_one_row_needs_no_copy_unless_it_verifies_drafts(packed):
    live = generator(shared("gpt2"))
    assert_as_one_pass(live, [[4, 5] * 3], 9)
    assert not packed
    assert_as_one_pass(live, [[4, 5] * 3], 9, sampler=ks.PromptLookupSampler(3))
    assert len(packed) == 12


def test_no_copy_takes_over_an_eighth_of_the_memory(packed, monkeypatch):
    transformer = adapter_for(shared("gpt2")).transformer
    num_bytes = 4 * 2 * (4 * 16 * 16 + 2 * 16 * 24)
    monkeypatch.setattr(packing.memory, "total_bytes", lambda: 8 * num_bytes - 1)
    assert packing.KernelPacker(transformer).kernels() is None
    monkeypatch.setattr(packing.memory, "total_bytes", lambda: 8 * num_bytes)
    assert len(packing.KernelPacker(transformer).kernels()) == 12

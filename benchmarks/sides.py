"""The same generation in each library, or "side" of a comparison.

A library is imported only when its side is created.
"""

import dataclasses
import functools
import os
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

PROMPT_TOKENS = 16
NEW_TOKENS = 64


def random_prompts(count: int) -> list[list[int]]:
    """The same `count` prompts of random ids at every call."""
    return np.random.default_rng(0).integers(300, 5000, (count, PROMPT_TOKENS)).tolist()


@dataclasses.dataclass(frozen=True)
class Cell:
    """One column of a table of generations."""

    name: str
    method: str  # "greedy", "top_p" or "beam".
    batch_size: int
    max_length: int = PROMPT_TOKENS + NEW_TOKENS

    @property
    def prompts(self) -> list[list[int]]:
        return random_prompts(self.batch_size)


# Generates the given number of tokens: one, or `NEW_TOKENS`.
Run = Callable[[int], object]


class Ours:
    def __init__(self, model: Any) -> None:
        """`model` is a checkpoint's name, or a KerasHub task."""
        import keras_samplers as ks

        self.ks = ks
        self.model = model
        if isinstance(model, str):
            self.model = ks.Generator.from_preset(f"hf://{model}").model

    def prepare(self, cell: Cell) -> Run:
        ks = self.ks
        has_long_limit = cell.max_length > PROMPT_TOKENS + NEW_TOKENS
        # Under a long limit, the model is made to stop by itself after `NEW_TOKENS`.
        forced = {}
        if has_long_limit:
            forced = {"min_new_tokens": NEW_TOKENS - 1, "logit_bias": {0: 1e4}}
        sampler = {
            "greedy": ks.GreedySampler(**forced),
            "top_p": ks.TopPSampler(0.9),
            "beam": ks.BeamSampler(4),
        }[cell.method]
        generator = ks.Generator(self.model)
        generator.compile(sampler=sampler)

        def run(count: int) -> None:
            outputs = generator.generate(
                cell.prompts,
                cell.max_length,
                max_new_tokens=None if count == NEW_TOKENS else count,
                stop_token_ids=[0] if has_long_limit else None,
            )
            assert len(outputs[0]) == PROMPT_TOKENS + count

        return run


class KerasHub:
    """KerasHub prefills and attends to its whole buffer, wherever the prompt ends.

    So every position costs the same, and a run generates the buffer's last ones.
    """

    def __init__(self, model: Any) -> None:
        import keras_hub

        self.samplers = keras_hub.samplers
        self.model = model
        if isinstance(model, str):
            load = keras_hub.models.CausalLM.from_preset
            self.model = load(f"hf://{model}", preprocessor=None)

    def prepare(self, cell: Cell, jit_compile: bool) -> Run:
        sampler = {
            "greedy": self.samplers.GreedySampler(),
            "top_p": self.samplers.TopPSampler(0.9),
            "beam": self.samplers.BeamSampler(4),
        }[cell.method]
        model = type(self.model)(self.model.backbone, preprocessor=None)
        model.compile(sampler=sampler, jit_compile=jit_compile)
        ids = np.int32([np.resize(prompt, cell.max_length) for prompt in cell.prompts])

        def run(count: int) -> None:
            mask = np.broadcast_to(
                np.arange(cell.max_length) < cell.max_length - count, ids.shape
            )
            model.generate(
                {"token_ids": ids, "padding_mask": mask}, stop_token_ids=None
            )

        return run


class Transformers:
    def __init__(self, name: str) -> None:
        from transformers import AutoModelForCausalLM

        self.model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
        self.model.generation_config.eos_token_id = None

    def prepare(self, cell: Cell) -> Run:
        import torch

        settings = {
            "greedy": {"do_sample": False},
            "top_p": {"do_sample": True, "top_p": 0.9, "top_k": 0},
            "beam": {"do_sample": False, "num_beams": 4},
        }[cell.method]
        ids = torch.tensor(cell.prompts)
        generate = functools.partial(self.model.generate, ids, attention_mask=ids > 0)
        return lambda count: generate(max_new_tokens=count, pad_token_id=0, **settings)


class CTranslate2:
    def __init__(self, name: str, dtype: str = "float32") -> None:
        import ctranslate2
        from transformers import AutoTokenizer

        self.ids_to_tokens = AutoTokenizer.from_pretrained(name).convert_ids_to_tokens
        with tempfile.TemporaryDirectory() as folder:
            converter = ctranslate2.converters.TransformersConverter(name)
            converter.convert(folder, quantization=dtype, force=True)
            self.model = ctranslate2.Generator(
                folder, compute_type=dtype, intra_threads=os.cpu_count()
            )

    def prepare(self, cell: Cell) -> Run:
        settings = {
            "greedy": {},
            "top_p": {"sampling_topk": 0, "sampling_topp": 0.9},
            "beam": {"beam_size": 4},
        }[cell.method]
        prompts = [self.ids_to_tokens(prompt) for prompt in cell.prompts]
        return lambda count: self.model.generate_batch(
            prompts,
            max_length=count,
            min_length=count,
            include_prompt_in_result=False,
            **settings,
        )

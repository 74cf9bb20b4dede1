"""Exact, fast and deployable samplers for text generation with Keras 3.

The names in `__all__` are the public API. The modules beneath are private.
"""

import os as _os
import sys as _sys

__version__ = "0.1.0"

# Importing the classes registers them with Keras, which `load_model` relies on, but
# starts TensorFlow. The command puts that off: it must answer `--help` at once, and
# silence TensorFlow before it starts.
_PROGRAM = _os.path.basename((getattr(_sys, "argv", None) or [""])[0])
if _PROGRAM not in ("keras-samplers", "keras-samplers.exe"):
    from keras_samplers.decoding.ensemble import ensemble
    from keras_samplers.decoding.result import FinishReason, Result
    from keras_samplers.logits.processor import LogitsProcessor
    from keras_samplers.models.generator import Generator
    from keras_samplers.samplers.beam_sampler import BeamSampler
    from keras_samplers.samplers.contrastive_sampler import ContrastiveSampler
    from keras_samplers.samplers.generation_config import from_generation_config
    from keras_samplers.samplers.greedy_sampler import GreedySampler
    from keras_samplers.samplers.group_beam_sampler import GroupBeamSampler
    from keras_samplers.samplers.min_p_sampler import MinPSampler
    from keras_samplers.samplers.prompt_lookup_sampler import PromptLookupSampler
    from keras_samplers.samplers.random_sampler import RandomSampler
    from keras_samplers.samplers.registry import deserialize, get, serialize
    from keras_samplers.samplers.sampler import Sampler
    from keras_samplers.samplers.speculative_sampler import SpeculativeSampler
    from keras_samplers.samplers.top_k_sampler import TopKSampler
    from keras_samplers.samplers.top_p_sampler import TopPSampler

__all__ = [
    "BeamSampler",
    "ContrastiveSampler",
    "FinishReason",
    "Generator",
    "GreedySampler",
    "GroupBeamSampler",
    "LogitsProcessor",
    "MinPSampler",
    "PromptLookupSampler",
    "RandomSampler",
    "Result",
    "Sampler",
    "SpeculativeSampler",
    "TopKSampler",
    "TopPSampler",
    "deserialize",
    "ensemble",
    "from_generation_config",
    "get",
    "serialize",
]

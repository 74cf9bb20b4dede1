"""Where each public name lives. Importing this starts Keras."""

from keras_samplers.calls.prompt_cache import PromptCache
from keras_samplers.constraints import (
    Choice,
    Concat,
    Constraint,
    JsonSchema,
    Regex,
    Until,
)
from keras_samplers.datatypes.answer import Answer
from keras_samplers.datatypes.result import FinishReason, Result
from keras_samplers.datatypes.transcript import Transcript
from keras_samplers.decoding.ensemble import ensemble
from keras_samplers.generation.generator import Generator
from keras_samplers.litert.runtime.file_generator import load_litert
from keras_samplers.logits.bound_constraint import BoundConstraint
from keras_samplers.logits.logits_processor import LogitsProcessor
from keras_samplers.models.encoder_decoder.model import EncoderDecoder
from keras_samplers.process.compilation_cache import enable_compilation_cache
from keras_samplers.samplers.beam_sampler import BeamSampler
from keras_samplers.samplers.contrastive_sampler import ContrastiveSampler
from keras_samplers.samplers.generation_config import from_generation_config
from keras_samplers.samplers.greedy_sampler import GreedySampler
from keras_samplers.samplers.group_beam_sampler import GroupBeamSampler
from keras_samplers.samplers.min_p_sampler import MinPSampler
from keras_samplers.samplers.mirostat_sampler import MirostatSampler
from keras_samplers.samplers.prompt_lookup_sampler import PromptLookupSampler
from keras_samplers.samplers.random_sampler import RandomSampler
from keras_samplers.samplers.registry import deserialize, get, serialize
from keras_samplers.samplers.sampler import Sampler
from keras_samplers.samplers.speculative_sampler import SpeculativeSampler
from keras_samplers.samplers.top_k_sampler import TopKSampler
from keras_samplers.samplers.top_p_sampler import TopPSampler

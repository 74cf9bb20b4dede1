"""Exact, fast and deployable samplers for text generation with Keras 3.

The names in `__all__` are the public API. The modules beneath are private. Keras and
its backend start only when a name that needs them is first used.
"""

import importlib as _importlib
import typing as _typing

from keras_samplers.compatibility import keras_registry as _keras_registry
from keras_samplers.compatibility import moved_modules as _moved_modules
from keras_samplers.process import garbage as _garbage

if _typing.TYPE_CHECKING:
    from keras_samplers._api import *  # noqa: F403

__version__ = "0.2.0"

__all__ = [  # noqa: F405
    "Answer",
    "BeamSampler",
    "Choice",
    "Concat",
    "Constraint",
    "ContrastiveSampler",
    "EncoderDecoder",
    "FinishReason",
    "Generator",
    "GreedySampler",
    "GroupBeamSampler",
    "JsonSchema",
    "LogitsProcessor",
    "MinPSampler",
    "MirostatSampler",
    "PromptCache",
    "PromptLookupSampler",
    "RandomSampler",
    "Regex",
    "Result",
    "Sampler",
    "SpeculativeSampler",
    "TopKSampler",
    "TopPSampler",
    "Transcript",
    "Until",
    "deserialize",
    "enable_compilation_cache",
    "ensemble",
    "from_generation_config",
    "get",
    "load_litert",
    "serialize",
]

_WITHOUT_KERAS = dict.fromkeys(_keras_registry.CONSTRAINTS, "constraints") | {
    "Answer": "datatypes.answer",
    "FinishReason": "datatypes.result",
    "PromptCache": "calls.prompt_cache",
    "Result": "datatypes.result",
    "Transcript": "datatypes.transcript",
    "enable_compilation_cache": "process.compilation_cache",
    "load_litert": "litert.runtime.file_generator",
}


def __getattr__(name: str) -> _typing.Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if module := _WITHOUT_KERAS.get(name):
        return getattr(_importlib.import_module(f"{__name__}.{module}"), name)
    with _garbage.paused_collection():
        api = _importlib.import_module("keras_samplers._api")
    globals().update({public: getattr(api, public) for public in __all__})
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_moved_modules.install()
_keras_registry.register(
    [x for x in __all__ if x.endswith("Sampler")]
    + ["Generator", "EncoderDecoder", "Ensemble", "BoundConstraint"]
    + ["Whisper", "LogMel"]
)

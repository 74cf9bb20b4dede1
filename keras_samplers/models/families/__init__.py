"""The model families. Each has one file here, with all that we know about it.

To add a family, write a subclass of `Family` in a new file, and list an instance in
`FAMILIES`. `qwen3.py` is a short example. `t5.py` also converts its checkpoints.
"""

import keras

from keras_samplers.models.families.bart import Bart
from keras_samplers.models.families.family import Family, UncomparedFamily
from keras_samplers.models.families.gemma import Gemma
from keras_samplers.models.families.gemma3 import Gemma3
from keras_samplers.models.families.gemma4 import Gemma4
from keras_samplers.models.families.gpt2 import GPT2
from keras_samplers.models.families.gpt_oss import GptOss
from keras_samplers.models.families.llama import Llama
from keras_samplers.models.families.mistral import Mistral
from keras_samplers.models.families.mixtral import Mixtral
from keras_samplers.models.families.phi3 import Phi3
from keras_samplers.models.families.qwen2 import Qwen2
from keras_samplers.models.families.qwen2_moe import Qwen2Moe
from keras_samplers.models.families.qwen3 import Qwen3
from keras_samplers.models.families.qwen3_5 import Qwen35
from keras_samplers.models.families.qwen3_moe import Qwen3Moe
from keras_samplers.models.families.smollm3 import SmolLM3
from keras_samplers.models.families.t5 import T5
from keras_samplers.models.families.whisper import WhisperFamily
from keras_samplers.models.keras_hub.classes import is_hub

FAMILIES: tuple[Family, ...] = (
    Bart(),
    Gemma(),
    Gemma3(),
    Gemma4(),
    GPT2(),
    GptOss(),
    Llama(),
    Mistral(),
    Mixtral(),
    Phi3(),
    Qwen2(),
    Qwen2Moe(),
    Qwen3(),
    Qwen3Moe(),
    Qwen35(),
    SmolLM3(),
    T5(),
    WhisperFamily(),
)


def family_of_model_type(model_type: str) -> Family:
    """Returns the family of a checkpoint, or else an `UncomparedFamily`."""
    for family in FAMILIES:
        if model_type in family.config_keys:
            return family
    return UncomparedFamily()


def family_of_task(model: keras.Model) -> Family | None:
    """Returns the family of a KerasHub task, or `None` for any other model."""
    for family in FAMILIES:
        if is_hub(model, family.task_name):
            return family
    return None

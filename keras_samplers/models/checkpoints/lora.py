"""Merges a PEFT LoRA adapter (Hu et al. 2021) into the tensors of its base model."""

import contextlib
import re
import warnings

import numpy as np

from keras_samplers.models.checkpoints.config import Config, ConfigKeys
from keras_samplers.models.checkpoints.refusals import CheckpointError, unsupported
from keras_samplers.models.checkpoints.tensor_files import StoredTensor, open_tensors
from keras_samplers.text.hugging_face import repository

_CONFIG_FILE = "adapter_config.json"
_HUB_NAME = r"(\w[\w.-]*/)?\w[\w.-]*"  # The oldest models, such as gpt2, have no owner.
_KEYS = ConfigKeys(
    honoured={
        "base_model_name_or_path": None,
        "revision": None,
        "lora_alpha": 8.0,
        "alpha_pattern": None,
        "use_rslora": False,
    },
    required={
        "peft_type": ("LORA",),
        "task_type": (None, "CAUSAL_LM", "SEQ_2_SEQ_LM"),
        # With other methods, such as PiSSA, the base weights were changed too.
        "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal"),
        "use_dora": (False,),
        "use_qalora": (False,),
        "lora_bias": (False,),
        "ensure_weight_tying": (False,),
        "target_parameters": (None, []),
    },
    harmless=(
        # The stored tensors show all of these.
        *("r", "rank_pattern", "target_modules", "exclude_modules", "fan_in_fan_out"),
        *("layers_to_transform", "layers_pattern", "modules_to_save", "bias"),
        # These are for training, or for methods that are refused.
        *("lora_dropout", "inference_mode", "auto_mapping", "peft_version"),
        *("megatron_core", "loftq_config", "eva_config", "qalora_group_size"),
        "runtime_config",
    ),
)


def read_adapter_config(source: str) -> Config | None:
    """Returns the checked `adapter_config.json` of `source`, if it has one."""
    path = repository.find(source, _CONFIG_FILE)
    if path is None:
        return None
    weights_files = ("adapter_model.safetensors", "adapter_model.bin")
    has_weights = any(repository.find(source, name) for name in weights_files)
    if not has_weights and repository.has_model(source):  # Left over from a merge.
        return None
    stored = repository.read_object(path)
    config = _KEYS.read(stored, _CONFIG_FILE)
    # PEFT turns each of its variants on with a key of its own.
    for key, value in _KEYS.unknown(stored).items():
        if value:
            raise unsupported(key, "absent", value, _CONFIG_FILE)
    return config


def base_model_source(source: str, config: Config) -> str:
    """Finds an adapter's base model: beside it, in a folder or on the hub."""
    if repository.has_model(source):
        warnings.warn(
            f"{source} has both a model and an adapter, so the adapter is merged into "
            "that model. If it was merged before, remove the adapter's files.",
            stacklevel=6,
        )
        return source
    name = config["base_model_name_or_path"]
    if isinstance(name, str) and repository.find(name, "config.json"):
        return name
    if not isinstance(name, str) or not re.fullmatch(_HUB_NAME, name):
        raise CheckpointError(
            f"Set `base_model_name_or_path` in {_CONFIG_FILE} to the base model's "
            f"folder or its name on the hub. Received: base_model_name_or_path={name!r}"
        )
    revision = f"@{config['revision']}" if config["revision"] else ""
    return f"{repository.HUB}{name}{revision}"


class LoraAdapter:
    """The tensors of an adapter.

    Attributes:
        replacements: Those that take the place of the base model's, by short name.
        unmerged: The names of the base model's tensors that still await their update.
    """

    def __init__(
        self, source: str, config: Config, open_files: contextlib.ExitStack
    ) -> None:
        self._config = config
        self._tensors = open_tensors(source, "adapter_model", open_files)
        self._targets: set[str] = set()
        self.replacements = {}
        for name, tensor in self._tensors.items():
            factor = re.fullmatch(r"(.+)\.lora_([AB]\.weight|embedding_[AB])", name)
            if factor:
                self._targets.add(f"{factor[1]}.weight")
            elif not self._is_spare_copy(name):
                self.replacements[name.replace(".base_layer.", ".")] = tensor
        self.unmerged = set(self._targets)

    def _is_spare_copy(self, name: str) -> bool:
        """Whether PEFT stored a trained module once more, or the original beside it."""
        plain_name = re.sub(r"\.(modules_to_save|original_module)\.", ".", name)
        return plain_name != name and plain_name in self._tensors

    def check_sizes(self, base_tensors: dict[str, StoredTensor]) -> None:
        """Refuses a replacement of another size, as after adding tokens."""
        for name, tensor in self.replacements.items():
            if name in base_tensors and tensor.shape != base_tensors[name].shape:
                raise CheckpointError(
                    f"The adapter resizes {name}, which is {base_tensors[name].shape} "
                    "in the base model. Merge it with PEFT, and save that in an empty "
                    f"folder. Received: shape={tensor.shape}"
                )

    def has_update(self, name: str) -> bool:
        """Whether the adapter has an update for the base model's tensor `name`."""
        return name in self._targets

    def merge(self, name: str, base: np.ndarray, is_transposed: bool) -> np.ndarray:
        """Returns `base + scale * B @ A` for the tensor `name`, in float32.

        Args:
            name: The tensor's short name.
            base: Its value in the base model.
            is_transposed: Whether it is `[inputs, outputs]`, as in GPT-2's layers.
        """
        module = name.removesuffix(".weight")
        is_embedding = f"{module}.lora_embedding_A" in self._tensors
        pattern = "{}.lora_embedding_{}" if is_embedding else "{}.lora_{}.weight"
        down, up = (self._factor(pattern.format(module, letter)) for letter in "AB")
        stored_name = self._tensors[pattern.format(module, "A")].name
        update = self._scale(stored_name, rank=len(down)) * (up @ down)
        if is_embedding or is_transposed:
            update = update.T
        if update.shape != base.shape:
            raise CheckpointError(
                f"The adapter's {module} does not fit the base model, where it has the "
                f"shape {base.shape}. Check `base_model_name_or_path`. "
                f"Received: shape={update.shape}"
            )
        self.unmerged.discard(name)
        return base.astype("float32") + update

    def _factor(self, name: str) -> np.ndarray:
        if name not in self._tensors:
            raise CheckpointError(f"The adapter lacks {name}. Save it again.")
        return self._tensors[name].read().astype("float32")

    def _scale(self, stored_name: str, rank: int) -> float:
        """Returns `alpha / rank`. The first pattern that fits the module wins."""
        module = stored_name.removeprefix("base_model.model.").rpartition(".lora_")[0]
        alpha = self._config["lora_alpha"]
        for pattern, value in (self._config["alpha_pattern"] or {}).items():
            if re.fullmatch(rf"(.*\.)?({pattern})", module):
                alpha = value
                break
        return alpha / (rank**0.5 if self._config["use_rslora"] else rank)

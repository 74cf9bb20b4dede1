"""Opens a checkpoint's safetensors files, and reads single tensors from them."""

import contextlib
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_samplers.models.checkpoints.refusals import CheckpointError
from keras_samplers.text.hugging_face import repository

_FLOAT_DTYPES = ("F64", "F32", "F16", "BF16")
# The names of the modules that only wrap others. They differ between Transformers'
# classes for one model, and between its releases.
_WRAPPERS = re.compile(
    r"^((base_model|model|transformer|language_model)\.)+"
    r"|(?<=vision_tower\.)vision_model\."
)


def short_name(name: str) -> str:
    """Drops the wrappers from a name: `norm.weight` for `model.norm.weight`."""
    return _WRAPPERS.sub("", name)


class StoredTensor(NamedTuple):
    """A tensor in an open safetensors file, with its full name in there."""

    file: Any
    name: str

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.file.get_slice(self.name).get_shape())

    def read(self, dtypes: tuple[str, ...] = _FLOAT_DTYPES) -> np.ndarray:
        """Reads the tensor. It must have one of these dtypes of safetensors."""
        dtype = self.file.get_slice(self.name).get_dtype()
        if dtype not in dtypes:
            raise CheckpointError(
                f"The tensor {self.name} is quantized in a way that we cannot read. "
                f"Choose the checkpoint with float weights. Received: dtype={dtype}"
            )
        return self.file.get_tensor(self.name)


def open_tensors(
    source: str, stem: str, open_files: contextlib.ExitStack
) -> dict[str, StoredTensor]:
    """Returns the tensors of `{stem}.safetensors` or of its shards, by short name.

    Args:
        source: A folder, or `hf://owner/model`, whose files are then downloaded.
        stem: `"model"` or `"adapter_model"`.
        open_files: Closes the files.
    """
    import safetensors

    tensors: dict[str, StoredTensor] = {}
    for path in _paths(source, stem):
        try:
            file = open_files.enter_context(safetensors.safe_open(path, framework="np"))
        except safetensors.SafetensorError as error:
            raise CheckpointError(
                f"{path.name} is cut short or damaged. Download or save it again."
            ) from error
        for name in file.keys():  # noqa: SIM118
            if twin := tensors.get(short_name(name)):
                raise CheckpointError(
                    f"The tensors {twin.name} and {name} are for the same weight. "
                    "Save the checkpoint again, in an empty folder."
                )
            tensors[short_name(name)] = StoredTensor(file, name)
    return tensors


def _paths(source: str, stem: str) -> list[Path]:
    """As in Transformers, a single file wins over an index, which may be stale."""
    if path := repository.find(source, f"{stem}.safetensors"):
        return [path]
    index = repository.find(source, f"{stem}.safetensors.index.json")
    if index is None:
        raise CheckpointError(
            f"The checkpoint has no {stem}.safetensors. If it has weights in another "
            "format, load it with Transformers and call `save_pretrained`."
        )
    paths = []
    for name in sorted(set(repository.read_object(index)["weight_map"].values())):
        path = repository.find(source, name)
        if path is None:
            raise CheckpointError(
                f"The checkpoint lacks {name}, which {index.name} lists. Download or "
                "save it again."
            )
        paths.append(path)
    return paths

"""Reads a file's manifest, or says in one line why the file cannot be loaded."""

import mmap
import struct
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_samplers.litert.runtime import versions
from keras_samplers.litert.runtime.manifest import (
    METADATA_NAME,
    SIGNATURES,
    SOURCE_LENGTHS,
    Manifest,
)

if TYPE_CHECKING:
    from ai_edge_litert.schema_py_generated import Model

# What the reading of a flatbuffer or of its JSON raises when the bytes make no sense.
_DAMAGE_ERRORS = (struct.error, AttributeError, LookupError, TypeError, ValueError)
_NOT_EXPORTED_HERE = "it is a LiteRT file that keras_samplers did not export"


class _ForeignFile(Exception):
    """The file is not one of ours. The message says what it is."""


def read_manifest(path: Path) -> Manifest:
    """Reads the manifest of the LiteRT file at `path`, without loading its weights.

    Raises:
        ValueError: If the file is not one of ours, is damaged, or is too new for this
            release or for the installed LiteRT.
        ImportError: If the LiteRT runtime is not installed.
    """
    try:
        versions.require(versions.OLDEST, "An exported file")
        from ai_edge_litert import schema_py_generated as schema
    except ImportError as error:
        raise ImportError(
            "A LiteRT file needs its runtime. In this project's folder, run "
            f'`pip install ".[litert]"`. Received: {error}'
        ) from error
    with path.open("rb") as file:
        try:
            if file.read(8)[4:] != b"TFL3":
                raise _ForeignFile("it is not a LiteRT file")
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            model = schema.Model.GetRootAs(content)
            _check_buffers(model, file_size=len(content))
            manifest = _stored_manifest(model) or _manifest_from_signatures(model)
            # Older files name no version. Looking at every tensor takes time, so that
            # is done only where it matters.
            lacks_int4 = versions.installed() < versions.INT4
            needs_newer = lacks_int4 and schema.TensorType.INT4 in _tensor_types(model)
        except (_ForeignFile, NotImplementedError) as error:
            cause = str(error)
        except _DAMAGE_ERRORS:
            cause = "it is cut short or damaged"
        else:
            if needs_newer:
                versions.require(versions.INT4, "A file with int4 weights")
            if manifest.min_litert_version is not None:
                needed = versions.parse(manifest.min_litert_version)
                versions.require(needed, "This file")
            return manifest
    raise ValueError(f"Cannot load the file: {cause}. Received: path='{path}'")


def _vector(table: object, field: str) -> list[Any]:
    """The items of a flatbuffer table's vector `field`, as a list."""
    get_item = getattr(table, field)
    length = getattr(table, f"{field}Length")()
    return [get_item(index) for index in range(length)]


def _check_buffers(model: "Model", file_size: int) -> None:
    """Raises `ValueError` if any buffer ends beyond the end of the file."""
    for buffer in _vector(model, "Buffers"):
        buffer.DataAsNumpy()  # This raises for data inside the flatbuffer.
        if buffer.Offset() + buffer.Size() > file_size:  # For data that follows it.
            raise ValueError


def _tensor_types(model: "Model") -> set[int]:
    graphs = _vector(model, "Subgraphs")
    return {tensor.Type() for graph in graphs for tensor in _vector(graph, "Tensors")}


def manifest_bytes(model: "Model") -> np.ndarray | None:
    """A view of the manifest's JSON within the file, if it has one."""
    for entry in _vector(model, "Metadata"):
        if entry.Name() == METADATA_NAME.encode():
            return model.Buffers(entry.Buffer()).DataAsNumpy()
    return None


def _stored_manifest(model: "Model") -> Manifest | None:
    content = manifest_bytes(model)
    return None if content is None else Manifest.decode(content.tobytes())


def _manifest_from_signatures(model: "Model") -> Manifest:
    """Works out a manifest for a file of the first release, which holds none."""
    signatures = {
        signature.SignatureKey().decode(): signature
        for signature in _vector(model, "SignatureDefs")
    }
    if signatures.keys() != set(SIGNATURES):
        raise _ForeignFile(_NOT_EXPORTED_HERE)
    generate = signatures["generate"]
    graph = model.Subgraphs(generate.SubgraphIndex())

    def tensors_by_name(field: str) -> dict[str, Any]:
        return {
            entry.Name().decode(): graph.Tensors(entry.TensorIndex())
            for entry in _vector(generate, field)
        }

    inputs = tensors_by_name("Inputs")
    outputs = tensors_by_name("Outputs")
    if not {"token_ids", "prompt_lengths"} <= inputs.keys() or "lengths" not in outputs:
        raise _ForeignFile(_NOT_EXPORTED_HERE)
    batch_size, max_length = _vector(inputs["token_ids"], "Shape")
    takes_any_batch = inputs["token_ids"].ShapeSignatureLength() > 0
    return Manifest(
        max_length=max_length,
        batch_size=None if takes_any_batch else batch_size,
        num_return_sequences=outputs["lengths"].Shape(1),
        seq2seq=SOURCE_LENGTHS in inputs,
        vocab_size=2**31 - 1,  # The signatures do not tell.
    )

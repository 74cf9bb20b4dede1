"""Opens a file, and says in one line what is wrong with one that is not ours."""

import mmap
import struct
from pathlib import Path
from typing import Any

from keras_samplers.models.litert.manifest import (
    NAME,
    SIGNATURES,
    SOURCE_LENGTHS,
    Manifest,
)


class _Refused(Exception):
    pass


def read_manifest(path: Path) -> Manifest:
    try:
        from ai_edge_litert import schema_py_generated as schema
    except ImportError as error:
        raise ImportError(
            "A LiteRT file needs its runtime. In this project's folder, run "
            f'`pip install ".[litert]"`. Received: {error}'
        ) from error
    with path.open("rb") as file:
        try:
            if file.read(8)[4:] != b"TFL3":
                raise _Refused("it is not a LiteRT file")
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return _manifest(schema.Model.GetRootAs(content), len(content))
        except (_Refused, NotImplementedError) as error:
            cause = str(error)
        except (struct.error, AttributeError, LookupError, TypeError, ValueError):
            cause = "it is cut short or damaged"
    raise ValueError(f"Cannot load the file: {cause}. Received: path='{path}'")


def _items(table: Any, field: str) -> list[Any]:
    return [*map(getattr(table, field), range(getattr(table, f"{field}Length")()))]


def _manifest(model: Any, size: int) -> Manifest:
    for buffer in _items(model, "Buffers"):
        buffer.DataAsNumpy()  # Raises if it ends beyond the file.
        if buffer.Offset() + buffer.Size() > size:
            raise ValueError
    for entry in _items(model, "Metadata"):
        if entry.Name() == NAME.encode():
            return Manifest.decode(
                model.Buffers(entry.Buffer()).DataAsNumpy().tobytes()
            )
    return _of_the_first_release(model)


def _of_the_first_release(model: Any) -> Manifest:
    """Its files have no manifest, so their signatures must tell."""
    signatures = {x.SignatureKey().decode(): x for x in _items(model, "SignatureDefs")}
    inputs, outputs = {}, {}
    if signatures.keys() == set(SIGNATURES):
        generate = signatures["generate"]
        graph = model.Subgraphs(generate.SubgraphIndex())
        inputs, outputs = (
            {
                x.Name().decode(): graph.Tensors(x.TensorIndex())
                for x in _items(generate, side)
            }
            for side in ("Inputs", "Outputs")
        )
    if not ({"token_ids", "prompt_lengths"} <= inputs.keys() and "lengths" in outputs):
        raise _Refused("it is a LiteRT file that keras_samplers did not export")
    rows, length = _items(inputs["token_ids"], "Shape")
    return Manifest(
        max_length=length,
        batch_size=None if inputs["token_ids"].ShapeSignatureLength() else rows,
        num_return_sequences=outputs["lengths"].Shape(1),
        seq2seq=SOURCE_LENGTHS in inputs,
        vocab_size=2**31 - 1,
    )

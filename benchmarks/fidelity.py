"""How near a file's predictions of the next token come to those of float32."""

from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from scipy.special import log_softmax

from keras_samplers.litert.export.flatbuffer import OPS, FlatbufferFile, new_table
from keras_samplers.litert.runtime.reading import read_manifest
from keras_samplers.litert.runtime.runtimes import state_of


def log_probs(path: Path, ids: list[int]) -> np.ndarray:
    """`[tokens, vocabulary]`: the file's prediction after each of `ids` but the last.

    The ids are read in parts that fit the file. Each part is a prompt beside one of a
    single token, so that `step` goes through it token by token.
    """
    manifest = read_manifest(path)
    interpreter = Interpreter(model_path=str(_with_logits(path, manifest.vocab_size)))
    prefill = interpreter.get_signature_runner("prefill")
    step = interpreter.get_signature_runner("step")
    settings = {
        name: np.full(2, value, f"{type(value).__name__}32")
        for name, value in manifest.settings.items()
    }
    logits = []
    part_length = manifest.max_length - 1
    for start in range(0, len(ids) - 1, part_length - 1):
        part = ids[start : start + part_length]
        outputs = prefill(
            token_ids=np.int32([np.resize(part, manifest.max_length)] * 2),
            prompt_lengths=np.int32([1, len(part)]),
            seed=np.int32([0, 0]),
            **settings,
        )
        for _ in part[1:]:
            outputs = step(**state_of(outputs))
            logits.append(outputs["logits"][1])
    return log_softmax(logits, axis=-1)


def compare(exact: np.ndarray, rounded: np.ndarray) -> tuple[float, float]:
    """How often two `log_probs` have one likeliest token, and their KL divergence."""
    agreement = np.mean(exact.argmax(-1) == rounded.argmax(-1))
    return agreement, np.mean(np.sum(np.exp(exact) * (exact - rounded), -1))


def _with_logits(path: Path, vocab_size: int) -> Path:
    """Writes a copy of the file, whose `step` also gives the model's `logits`."""
    file = FlatbufferFile(path.read_bytes())
    (step,) = (x for x in file.model.signatureDefs if x.signatureKey == b"step")
    graph = file.subgraphs[step.subgraphIndex]
    # The output layer's outlying channels have a product of their own, which is added.
    products = set()
    for op in graph.ops:
        code = file.builtin_code(op)
        is_head = code == OPS.FULLY_CONNECTED
        is_head = is_head and graph.shape(op.outputs[0])[-1] == vocab_size
        if is_head or (code == OPS.ADD and products.issuperset(op.inputs)):
            (logits,) = op.outputs
            products.add(logits)
    graph.outputs = [*graph.outputs, logits]
    step.outputs.append(new_table(schema.TensorMapT, name="logits", tensorIndex=logits))
    copy = path.with_suffix(".logits")
    file.write(copy)
    return copy

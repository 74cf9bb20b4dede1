"""Opens the model that `--model` names, and identifies it by a digest."""

import contextlib
import hashlib
import os
import zipfile

import keras_samplers as ks
from keras_samplers.cli.files import failures
from keras_samplers.text.hugging_face import repository

_DIGEST_LENGTH = 16  # Hexadecimal digits.


def is_exported(name: str) -> bool:
    """Whether `--model` names a file that `export` wrote."""
    return name.lower().endswith(".tflite")


def is_saved(name: str) -> bool:
    """Whether `--model` names a file that Keras saved."""
    return name.lower().endswith(".keras")


def open_model(name: str) -> "ks.Generator":
    """Loads a `.keras` file, or anything that `Generator.from_preset` takes."""
    import keras

    try:
        if not is_saved(name):
            options = {"preprocessor": None} if _has_tokenizer_json(name) else {}
            return ks.Generator.from_preset(name, **options)
        _check_archive(name)
        model = keras.saving.load_model(name, compile=False)
        return model if isinstance(model, ks.Generator) else ks.Generator(model)
    except Exception as error:  # Each library raises its own for a damaged file.
        cause = getattr(error, "strerror", None) or failures.one_line(error)
        raise ValueError(f"Cannot load {name}: {cause}") from error


def _has_tokenizer_json(name: str) -> bool:
    """Whether `name` is a Hugging Face checkpoint with a `tokenizer.json`.

    That file serves in place of KerasHub's preprocessor, which takes seconds to build.
    """
    with contextlib.suppress(Exception):  # `from_preset` will say what is wrong.
        source = repository.pinned(name)
        config_path = repository.find(source, "config.json")
        if config_path and "model_type" in repository.read_object(config_path):
            return bool(repository.find(source, "tokenizer.json"))
    return False


def _check_archive(path: str) -> None:
    """Raises if a `.keras` file is damaged.

    Keras reports any fault as a missing file, and does not verify the weights.
    """
    if "://" in path or os.path.isdir(path):
        return
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                damaged_member = archive.testzip()
                members = archive.namelist()
        except Exception:
            raise ValueError("It is cut short or damaged, or no .keras file.") from None
    if damaged_member:
        raise ValueError(f"It is damaged: {damaged_member} in it fails its checksum.")
    if "config.json" not in members:
        raise ValueError("It lacks its config.json.")
    if not any(member.startswith("model.weights") for member in members):
        raise ValueError("It lacks its weights.")


def weights_digest(generator: "ks.Generator") -> str:
    """Identifies a model by its weights, whatever their order or the file's format."""
    digests = sorted(
        hashlib.sha256(weight.numpy().ravel().view("uint8").data).digest()
        for weight in generator.model.weights
    )
    return hashlib.sha256(b"".join(digests)).hexdigest()[:_DIGEST_LENGTH]


def file_digest(path: str) -> str:
    """Identifies an exported file by its content."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]

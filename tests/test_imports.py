"""What importing costs, and which part of the package may import which."""

import ast
import subprocess
import sys

import pytest

from tests import ROOT

PACKAGE = ROOT / "keras_samplers"
LAYERS = ["cli", "models", "samplers", "constraints", "decoding", "logits", "backend"]
STORED = ROOT / "tests/release/stored/1"


def python(script):
    subprocess.run([sys.executable, "-c", script], check=True)


def test_constraints_need_no_framework_and_keras_finds_them_later():
    python(
        "import sys, keras_samplers as ks; rule = ks.JsonSchema({'type': 'null'});"
        "assert rule.matches('null') and 'keras' not in sys.modules;"
        "from keras import saving; config = saving.serialize_keras_object(rule);"
        "assert saving.deserialize_keras_object(config) == rule"
    )


def test_importing_starts_no_framework_until_a_name_is_used():
    python(
        "import sys; sys.argv[0] = 'keras-samplers'; import keras_samplers as ks;"
        "assert not {'keras', 'tensorflow', 'numpy'} & set(sys.modules);"
        "assert 'Generator' in dir(ks) and ks.get('beam').num_beams == 5"
    )


@pytest.mark.parametrize(
    "imports",
    [
        "keras_samplers, keras",
        pytest.param("keras, keras_samplers", marks=pytest.mark.slow),
        pytest.param("keras_samplers, tensorflow, keras", marks=pytest.mark.slow),
    ],
)
def test_importing_is_enough_for_load_model(imports):
    path = str(STORED / "ensemble.keras")
    python(f"import {imports}; assert keras.saving.load_model({path!r}).model.members")


def parts_imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [x.name for x in node.names] if isinstance(node, ast.Import) else []
        yield from (x.split(".")[1] for x in names if x.startswith("keras_samplers."))


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_go_only_down(layer):
    files = (PACKAGE / layer).rglob("*.py")
    used = {part for path in files for part in parts_imported_by(path)} & set(LAYERS)
    assert used <= ({"cli"} if layer == "cli" else set(LAYERS[LAYERS.index(layer) :]))


def test_the_command_line_reads_no_private_attribute():
    private = [
        ast.unparse(node)
        for path in (PACKAGE / "cli").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.startswith("__")
        and ast.unparse(node.value) not in ("self", "super()")
    ]
    assert not private

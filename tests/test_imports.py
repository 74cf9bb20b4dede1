"""What importing costs, and which part of the package may import which."""

import ast
import functools
import graphlib
import re
import subprocess
import sys

import pytest

from tests import ROOT

PACKAGE = ROOT / "keras_samplers"
STORED_MODEL = str(ROOT / "tests/release/stored/1/ensemble.keras")
WITHOUT_KERAS = (
    "arguments",
    "calls",
    "compatibility",
    "constraints",
    "datatypes",
    "litert.runtime",
    "process",
    "settings",
    "speech",
    "text",
)


def python(script):
    subprocess.run([sys.executable, "-c", script], check=True)


@functools.cache
def modules():
    """The syntax tree of each module, by its name within the package."""
    trees = {}
    for path in sorted(PACKAGE.glob("*/**/*.py")):
        name = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        trees[name.removesuffix(".__init__")] = ast.parse(path.read_text("utf-8"))
    return trees


def imported_by(module):
    """The package's modules that `module` imports, in functions and for types too."""
    names = []
    for node in ast.walk(modules()[module]):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    names = [x.partition(".")[2] for x in names if x.startswith("keras_samplers.")]
    owners = {x if x in modules() else x.rpartition(".")[0] for x in names}
    return owners & modules().keys()


def layers():
    """The packages from top to bottom, as the manual's table lists them."""
    manual = (ROOT / "docs/architecture.md").read_text("utf-8")
    return re.findall(r"^\| `(\w+)/` \|", manual, re.MULTILINE)


def test_the_manual_lists_every_package():
    assert sorted(layers()) == sorted({name.split(".")[0] for name in modules()})


def test_imports_go_only_down():
    depth = {layer: i for i, layer in enumerate(layers())}
    upward = [
        f"{module} imports {other}"
        for module in modules()
        for other in imported_by(module)
        if depth[other.split(".")[0]] < depth[module.split(".")[0]]
    ]
    assert not upward


def test_no_imports_form_a_cycle():
    graph = {module: imported_by(module) - {module} for module in modules()}
    order = list(
        graphlib.TopologicalSorter(graph).static_order()
    )  # Raises for a cycle.
    assert sorted(order) == sorted(modules())


def test_the_packages_without_keras_start_no_framework():
    names = [f"keras_samplers.{x}" for x in modules() if x.startswith(WITHOUT_KERAS)]
    python(
        f"import sys, {', '.join(names)}\n"
        "assert not {'keras', 'tensorflow', 'jax', 'torch'} & set(sys.modules)"
    )


def test_keras_starts_when_it_is_needed_and_then_finds_our_classes():
    python(f"""
import sys
sys.argv[0] = "keras-samplers"
import keras_samplers as ks
assert not {{"keras", "tensorflow", "numpy"}} & set(sys.modules)
assert "Generator" in dir(ks)

constraint = ks.JsonSchema({{"type": "null"}})
assert constraint.matches("null") and ks.Answer and "keras" not in sys.modules

from keras import saving
assert not [x for x in sys.meta_path if "keras_samplers" in type(x).__module__]
config = saving.serialize_keras_object(constraint)
assert saving.deserialize_keras_object(config) == constraint
assert saving.load_model({STORED_MODEL!r}).model.members
assert ks.get("beam").num_beams == 5
""")


@pytest.mark.slow
@pytest.mark.turns(3)
@pytest.mark.parametrize(
    "imports", ["keras, keras_samplers", "keras_samplers, tensorflow, keras"]
)
def test_importing_in_any_order_is_enough_for_load_model(imports):
    load = f"keras.saving.load_model({STORED_MODEL!r})"
    python(f"import {imports}; assert {load}.model.members")


def private_attributes_read_by(module):
    return [
        ast.unparse(node)
        for node in ast.walk(modules()[module])
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.startswith("__")
        and ast.unparse(node.value) not in ("self", "super()")
    ]


def test_the_command_line_reads_no_private_attribute():
    cli = [module for module in modules() if module.startswith("cli")]
    assert not [name for module in cli for name in private_attributes_read_by(module)]


def test_the_scheduler_and_the_runner_keep_to_their_own_state():
    scheduling = {f"generation.{name}" for name in ("scheduler", "continuous", "group")}
    assert not imported_by("generation.runner") & {*scheduling, "generation.request"}
    assert not [x for module in scheduling for x in private_attributes_read_by(module)]

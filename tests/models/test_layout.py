"""The rules that keep each family in one file, and KerasHub's insides in one folder."""

import ast

from keras_samplers.models.families import FAMILIES
from tests import ROOT

FOLDER = ROOT / "keras_samplers/models/families"
SHARED_FILES = ("__init__", "family", "llama_like")
FAMILY_FILES = [path for path in FOLDER.glob("*.py") if path.stem not in SHARED_FILES]


def test_each_file_has_one_listed_family():
    modules = [type(family).__module__.rpartition(".")[2] for family in FAMILIES]
    assert sorted(modules) == sorted(path.stem for path in FAMILY_FILES)


def test_no_two_families_claim_one_model():
    names = [
        name for family in FAMILIES for name in (family.task_name, *family.config_keys)
    ]
    assert len(names) == len(set(names))


def test_no_family_reads_a_private_attribute():
    private = [
        f"{path.name}: {ast.unparse(node)}"
        for path in FOLDER.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and node.attr != "_replace"
    ]
    assert not private, "Add a function to `models/keras_hub/private.py`."

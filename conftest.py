"""Fixtures for the tests and for the docstring examples."""

import importlib.util

import keras
import numpy as np
import pytest

import keras_samplers as ks

MODES = {
    "eager": {"run_eagerly": True},
    "graph": {"jit_compile": False},
    "xla": {"jit_compile": True},
}


@pytest.fixture(params=MODES)
def mode(request):
    """The keywords that select each way to run a sampler."""
    return MODES[request.param]


@pytest.fixture(autouse=True)
def _example_imports(doctest_namespace):
    doctest_namespace.update(keras=keras, ks=ks, np=np)


def pytest_collection_modifyitems(config, items):
    if importlib.util.find_spec("keras_hub") is None:
        needy = [item for item in items if item.get_closest_marker("hub")]
        config.hook.pytest_deselected(items=needy)
        items[:] = [item for item in items if item not in needy]

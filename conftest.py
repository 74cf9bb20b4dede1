"""Fixtures for the tests and for the docstring examples."""

import gc
import importlib.util
import os
import sys

import keras
import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.backend.traces import Traces
from keras_samplers.decoding.calls import shared
from keras_samplers.decoding.programs import Programs
from tests.support.thinning import thin

os.environ.setdefault("CI", "true")  # Switches off OpenVINO's telemetry.
os.environ["KERAS_SAMPLERS_COMPILATION_CACHE"] = "0"  # Leaves the user's alone.
# The tests' time goes into tracing and compiling tiny programs, and waking threads.
gc.set_threshold(200_000, 50, 100)
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")

# The markers of tests that need more than the `test` extra, and what they import.
EXTRAS = {
    "browser": ["playwright"],
    "hub": ["keras_hub"],
    "jax": ["jax"],
    "notebooks": ["ipykernel", "matplotlib", "nbclient"],
    "templates": ["trl"],
    "peers": ["torch", "transformers", "openvino"],
}
MODES = {
    "eager": {"run_eagerly": True},
    "graph": {"jit_compile": False},
    "xla": {"jit_compile": True},
}
BACKEND = keras.config.backend()
ONLY_ON = {
    "tensorflow": ("test_tensorflow", "test_tf_", "export", "tf_", "on_tensorflow"),
    "jax": ("test_jax", "jax_", "on_jax"),
    "torch": ("test_torch", "torch_", "on_torch"),
}
# Elsewhere the flags come to fewer modes.
DISTINCT = {"tensorflow": list(MODES), "jax": ["eager", "xla"], "torch": ["eager"]}


@pytest.fixture(params=DISTINCT[BACKEND])
def mode(request):
    """The keywords that select each way to run a sampler."""
    return MODES[request.param]


@pytest.fixture
def traces(monkeypatch):
    """Gains an item for each program that is compiled."""
    found, get = [], Traces.get

    def counted(cache, key, trace):
        return get(cache, key, lambda: found.append(key) or trace())

    monkeypatch.setattr(Traces, "get", counted)
    return found


@pytest.fixture(autouse=True)
def _own_programs(monkeypatch):
    """Samplers share their programs, which must not pass from one test to the next."""
    monkeypatch.setattr(shared, "_PROGRAMS", Programs())


@pytest.fixture(autouse=BACKEND == "torch")
def _as_on_a_gpu(monkeypatch):
    """There a tensor becomes an array only through Keras, which moves it first."""
    import torch

    to_array = torch.Tensor.__array__

    def through_keras(tensor, *args, **kwargs):
        if not sys._getframe(1).f_globals["__name__"].startswith("keras."):
            raise TypeError("NumPy cannot read a tensor on a GPU; use `array`.")
        return to_array(tensor, *args, **kwargs)

    monkeypatch.setattr(torch.Tensor, "__array__", through_keras)


@pytest.fixture(autouse=True)
def _example_imports(doctest_namespace):
    doctest_namespace.update(keras=keras, ks=ks, np=np)


def pytest_ignore_collect(collection_path):
    """Some test files are for one backend."""
    for backend, starts in ONLY_ON.items():
        if backend != BACKEND and collection_path.name.startswith(starts):
            return True
    return None


def _can_run(item):
    if BACKEND != "tensorflow" and isinstance(item, pytest.DoctestItem):
        return False  # The examples call `numpy()`.
    needed = (
        module for mark in item.iter_markers() for module in EXTRAS.get(mark.name, ())
    )
    return all(map(importlib.util.find_spec, needed))


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _can_run(item)])
    items[:] = filter(_can_run, items)
    thin(items)

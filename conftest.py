"""Fixtures for the tests and for the docstring examples."""

import gc
import os
import sys

import keras
import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.backend.traces import Traces
from keras_samplers.decoding.drivers import shared
from keras_samplers.decoding.programs import Programs

os.environ.setdefault("CI", "true")  # Switches off OpenVINO's telemetry.
os.environ["KERAS_SAMPLERS_COMPILATION_CACHE"] = "0"  # Leaves the user's alone.
# The tests' time goes into tracing and compiling tiny programs, and waking threads.
gc.set_threshold(200_000, 50, 100)
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# On a GPU, JAX would multiply float32 matrices with TF32's 10 bits of mantissa, and
# PyTorch would convolve with them.
os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
if keras.config.backend() == "jax":
    import jax

    jax.config.update("jax_default_matmul_precision", "highest")
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # To share a GPU.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")

pytest_plugins = ["tests.support.selection"]


@pytest.fixture
def fresh_programs(monkeypatch):
    """Hides the programs that earlier tests' direct calls of samplers have compiled."""
    monkeypatch.setattr(shared, "_PROGRAMS", Programs())


@pytest.fixture
def traces(monkeypatch, fresh_programs):
    """A list that gains an item for each program that is compiled."""
    keys = []
    get = Traces.get

    def counting_get(cache, key, trace):
        return get(cache, key, lambda: keys.append(key) or trace())

    monkeypatch.setattr(Traces, "get", counting_get)
    return keys


@pytest.fixture(autouse=keras.config.backend() == "torch")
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

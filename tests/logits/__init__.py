"""Flags and marks that keep these tests quick on each backend."""

import keras
import pytest

_ON_JAX = keras.config.backend() == "jax"

# For a test in which the mode is not the point. Eager code saves tracing, except on
# JAX, which then compiles each op on its own.
QUICKEST_MODE = {"run_eagerly": not _ON_JAX}
# For the same reason no mode is cheap on JAX, so there most files take turns.
TURNS_ON_JAX = [pytest.mark.turns(4)] if _ON_JAX else []

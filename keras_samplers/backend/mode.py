"""The ways to run a function."""

import enum


class Mode(enum.Enum):
    """Whether a function is traced and compiled before it runs."""

    EAGER = "eager"  # Op by op, from Python.
    GRAPH = "graph"  # As a TensorFlow graph without XLA. JAX treats it like `XLA`.
    XLA = "xla"
    STEP = "step"  # On PyTorch: one iteration of a loop, under `torch.compile`.

    @classmethod
    def from_flags(cls, jit_compile: bool | str, run_eagerly: bool) -> "Mode | None":
        """Returns the mode that `compile()`'s flags ask for, or `None` for "auto"."""
        if run_eagerly:
            return cls.EAGER
        if jit_compile == "auto":
            return None
        return cls.XLA if jit_compile else cls.GRAPH

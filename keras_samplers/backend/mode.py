"""The ways to run a function."""

import enum


class Mode(enum.Enum):
    EAGER = "eager"
    GRAPH = "graph"
    XLA = "xla"
    STEP = "step"  # On PyTorch: one turn of a loop, under `torch.compile`.

    @classmethod
    def from_flags(cls, jit_compile: bool | str, run_eagerly: bool) -> "Mode | None":
        """The mode that the flags of `compile()` ask for; `None` for "auto"."""
        if run_eagerly:
            return cls.EAGER
        if jit_compile == "auto":
            return None
        return cls.XLA if jit_compile else cls.GRAPH

"""The `keras-samplers` command. It drives the package through its public API alone.

Each command is a module in `commands/`, whose docstring says how to add one.

Nothing here imports Keras or NumPy before the arguments are parsed, so `--help` is
instant.
"""

from keras_samplers.cli.entry_point import main

__all__ = ["main"]

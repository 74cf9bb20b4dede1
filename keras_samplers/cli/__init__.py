"""The `keras-samplers` command. It drives the package through its public API alone.

Nothing here imports Keras before the arguments are parsed, so `--help` is instant.
"""

from keras_samplers.cli.command import main

__all__ = ["main"]

"""The commands of `keras-samplers`, one in each module.

To add a command, write a module here that defines a `COMMAND`, and list it below.
`export.py` is a short example. Import no Keras or NumPy at the top of the module, since
`--help` loads all of them: `cli/loading.py` starts Keras when a model is needed.
"""

from keras_samplers.cli.commands import chat, export, generate, score, transcribe

COMMANDS = (
    generate.COMMAND,
    chat.COMMAND,
    score.COMMAND,
    export.COMMAND,
    transcribe.COMMAND,
)

"""Keeps old module paths importable, since a pickle names a class by its module.

When a class that users can pickle moves to another module, add its old place here.
JSON configs and `.keras` files name a class by its registered name, and need nothing.
"""

import importlib
import sys
import types

# For each module that is gone: the classes that it had, and where each is today.
MOVED = {
    "constraints.bound": {"BoundConstraint": "logits.bound_constraint"},
    "decoding.result": {
        "FinishReason": "datatypes.result",
        "Result": "datatypes.result",
    },
    "generation.prompt_cache": {"PromptCache": "calls.prompt_cache"},
    "models.ensemble": {"Ensemble": "models.adapters.ensemble"},
    "models.generator": {"Generator": "generation.generator"},
    "models.prompt_cache": {"PromptCache": "calls.prompt_cache"},
}


class _OldModule(types.ModuleType):
    """Imports a class from its new module when it is first asked for."""

    def __getattr__(self, name: str) -> type:
        new_modules = MOVED[self.__name__.removeprefix("keras_samplers.")]
        if name not in new_modules:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f"keras_samplers.{new_modules[name]}")
        return getattr(module, name)


def install() -> None:
    """Puts the old modules in `sys.modules`. It imports none of the new ones."""
    for old_module in MOVED:
        name = f"keras_samplers.{old_module}"
        sys.modules.setdefault(name, _OldModule(name))

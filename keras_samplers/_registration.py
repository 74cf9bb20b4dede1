"""Lets `keras.saving.load_model` find this package's classes before they are imported.

Keras looks a saved class up in its registry, and imports no module of another
package. So `import keras_samplers` puts a stand-in there for each class, at once if
Keras is loaded and otherwise when it is. The real classes take their place.
"""

import importlib
import sys
from collections.abc import Iterable
from typing import Any

CONSTRAINTS = ("Choice", "Constraint", "JsonSchema", "Regex")


class _StandIn:
    """Imports the package at its first use, and then acts as the class."""

    def __init__(self, key: str) -> None:
        self._key = key

    def _resolve(self) -> Any:
        importlib.import_module("keras_samplers._api")
        return sys.modules["keras"].saving.get_custom_objects()[self._key]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Copying the registry is no use of the class.
            raise AttributeError(name)
        return getattr(self._resolve(), name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._resolve()(*args, **kwargs)


class _AfterKeras:
    """An import finder that finds nothing itself, and acts once Keras has loaded."""

    def __init__(self, names: Iterable[str]) -> None:
        self._keys = [f"keras_samplers>{name}" for name in names]

    def register(self) -> None:
        saving = sys.modules["keras"].saving
        for key in self._keys:
            saving.get_custom_objects().setdefault(key, _StandIn(key))
        constraints = importlib.import_module("keras_samplers.constraints")
        for (
            name
        ) in CONSTRAINTS:  # They import no Keras, and so cannot do it themselves.
            saving.register_keras_serializable(__package__)(getattr(constraints, name))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "keras":
            return None
        others = (x for x in sys.meta_path if x is not self)
        spec: Any = next(filter(None, (x.find_spec(name, path) for x in others)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_register(module: Any) -> None:
                execute(module)
                if module.__name__ == "keras":
                    self.register()

            spec.loader.exec_module = execute_and_register
        return spec


def announce(class_names: Iterable[str]) -> None:
    finder = _AfterKeras(class_names)
    if hasattr(sys.modules.get("keras"), "saving"):
        finder.register()
    else:
        sys.meta_path.insert(0, finder)

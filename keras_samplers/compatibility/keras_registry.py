"""Lets `keras.saving.load_model` find this package's classes before they are imported.

Keras looks a saved class up in its registry, and imports no module of another
package. So `import keras_samplers` puts a stand-in there for each class: at once if
Keras is loaded, and otherwise when it is. The real classes later take their place.
"""

import importlib
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

PACKAGE = "keras_samplers"
# These classes import no Keras, and so cannot register themselves.
CONSTRAINTS = ("Choice", "Concat", "Constraint", "JsonSchema", "Regex", "Until")
# These classes need KerasHub, so `_api` does not import their module.
_HUB_CLASSES = ("UnevenBartBackbone", "UnevenT5Backbone")
_HUB_MODULE = "models.keras_hub.uneven_backbones"


class _StandIn:
    """Imports the class's module at its first use, and then acts as the class."""

    def __init__(self, registered_name: str, module: str) -> None:
        self._registered_name = registered_name
        self._module = module

    def _real_class(self) -> type:
        importlib.import_module(f"{PACKAGE}.{self._module}")
        return sys.modules["keras"].saving.get_custom_objects()[self._registered_name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Copying the registry must not import the class.
            raise AttributeError(name)
        return getattr(self._real_class(), name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._real_class()(*args, **kwargs)


class _AfterKerasImport:
    """An import hook that calls `callback` once Keras has loaded, and then leaves."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def find_spec(
        self,
        name: str,
        path: Sequence[str] | None = None,
        target: ModuleType | None = None,
    ) -> ModuleSpec | None:
        if name != "keras":
            return None
        other_finders = (finder for finder in sys.meta_path if finder is not self)
        specs = (finder.find_spec(name, path) for finder in other_finders)
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_call_back(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == "keras" and self in sys.meta_path:
                # A new list, since another thread may be importing from the old one.
                sys.meta_path = [x for x in sys.meta_path if x is not self]
                self._callback()

        spec.loader.exec_module = execute_and_call_back  # type: ignore[method-assign]
        return spec


def register(class_names: Iterable[str]) -> None:
    """Makes these classes, and the constraints, known to Keras without importing it."""

    def add_to_registry() -> None:
        saving = sys.modules["keras"].saving
        for name in (*class_names, *_HUB_CLASSES):
            key = f"{PACKAGE}>{name}"
            module = _HUB_MODULE if name in _HUB_CLASSES else "_api"
            saving.get_custom_objects().setdefault(key, _StandIn(key, module))
        constraints = importlib.import_module(f"{PACKAGE}.constraints")
        for name in CONSTRAINTS:
            saving.register_keras_serializable(PACKAGE)(getattr(constraints, name))

    if hasattr(sys.modules.get("keras"), "saving"):
        add_to_registry()
    else:
        sys.meta_path.insert(0, _AfterKerasImport(add_to_registry))

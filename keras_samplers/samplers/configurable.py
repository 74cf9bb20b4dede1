"""Read-only settings, seed state and configs: the part of a sampler that is data."""

import inspect
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import keras
from keras import ops, tree
from keras.random import SeedGenerator
from keras.saving import deserialize_keras_object, serialize_keras_object

from keras_samplers import _checks

_OBJECTS = ("processors", "base_sampler")


class _SeedState(NamedTuple):
    """Stands in a pickle for a `SeedGenerator`, which holds a module."""

    config: dict[str, Any]
    state: list[int]


def _copy(value: Any) -> Any:
    """New lists and dicts, so that changing them changes no setting."""
    if isinstance(value, list):
        return [_copy(item) for item in value]
    return dict(value) if isinstance(value, dict) else value


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("keras_samplers.samplers.")


class Configurable:
    _settings: Mapping[str, Any] = MappingProxyType({})

    def _set(self, **settings: Any) -> None:
        """Stores checked constructor arguments as read-only attributes."""
        self._settings = {**self._settings, **settings}

    def __getattr__(self, name: str) -> Any:
        if name not in self._settings:
            return super().__getattribute__(name)
        return _copy(self._settings[name])

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._settings]

    def __setattr__(self, name: str, value: Any) -> None:
        self._refuse_change(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._refuse_change(name)
        super().__delattr__(name)

    def _refuse_change(self, name: str) -> None:
        if name in self._settings:
            raise AttributeError(
                f"`{name}` is read-only. Make a new {type(self).__name__} instead, "
                f"as `replace({name}=...)` does."
            )

    @classmethod
    def _parameters(cls) -> dict[str, inspect.Parameter]:
        """The named constructor arguments of the class and its bases."""
        parameters: dict[str, inspect.Parameter] = {}
        for base in cls.__mro__:
            if base is not object and "__init__" in vars(base):
                _, *own = inspect.signature(vars(base)["__init__"]).parameters.values()
                for p in own:
                    if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
                        parameters.setdefault(p.name, p)
        return parameters

    @property
    def variables(self) -> list[keras.Variable]:
        """All seed state: that of each `SeedGenerator` among the attributes."""
        found: dict[int, keras.Variable] = {}
        for value in tree.flatten(list(vars(self).values())):
            if isinstance(value, SeedGenerator):
                found[id(value.state)] = value.state
            elif isinstance(value, Configurable):
                found.update({id(variable): variable for variable in value.variables})
        return list(found.values())

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, in a form that JSON can hold."""
        config = {name: getattr(self, name) for name in self._settings}
        for name, value in config.items():
            if isinstance(value, dict):  # JSON would turn its keys into strings.
                config[name] = [list(pair) for pair in value.items()]
        if config.get("processors"):
            config["processors"] = serialize_keras_object(config["processors"])
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Makes a new sampler from the result of `get_config`."""
        if not config.get("processors"):
            return cls(**config)
        processors = [
            deserialize_keras_object(item) if isinstance(item, dict) else item
            for item in config["processors"]
        ]
        return cls(**config | {"processors": processors})

    def replace(self, **settings: Any) -> Self:
        """A copy with some settings changed, which are checked as by the constructor.

        The copy starts from its `seed`, as any new sampler does. If only numbers
        differ, it uses the programs that were compiled for this one.

        Example:

        >>> ks.TopPSampler(0.8).replace(temperature=1.2)
        TopPSampler(p=0.8, temperature=1.2)
        """
        cls, parameters = type(self), self._parameters()
        unknown = {name: x for name, x in settings.items() if name not in parameters}
        _checks.no_extras(cls.__name__, unknown, parameters)
        # These are passed on as objects, since a processor may have no config.
        objects = {k: getattr(self, k) for k in _OBJECTS if k in self._settings}
        bare = object.__new__(cls)
        vars(bare).update(
            vars(self), _settings={**self._settings, **dict.fromkeys(objects)}
        )
        if objects.get("base_sampler") is not None:
            objects["base_sampler"] = objects["base_sampler"].replace()
        config = bare.get_config()
        config |= {name: x for name, x in objects.items() if name in config}
        signature = inspect.signature(cls.__init__).parameters
        _, *own = (p for p in signature.values() if p.kind is not p.VAR_POSITIONAL)
        for name in (p.name for p in own if p.kind is not p.VAR_KEYWORD):
            if name not in config and name not in settings:  # A subclass's own.
                config[name] = self._own_argument(name)
        if all(p.kind is not p.VAR_KEYWORD for p in own):
            config = {name: x for name, x in config.items() if name in signature}
        copy = cls.from_config(config | settings)
        vars(copy).update(
            {k: x for k, x in vars(self).items() if k == "_call_defaults"}
        )
        return copy

    def _own_argument(self, name: str) -> Any:
        if not hasattr(self, name):
            raise TypeError(
                f"To be copied, {type(self).__name__} must keep each argument in an "
                f"attribute of its name, or in `get_config`. Received: no `{name}`"
            )
        return getattr(self, name)

    def _changed(self) -> list[str]:
        """The settings that are not at their defaults."""
        return [
            name
            for name, parameter in self._parameters().items()
            if name in self._settings and getattr(self, name) != parameter.default
        ]

    def __repr__(self) -> str:
        changed = (f"{name}={getattr(self, name)!r}" for name in self._changed())
        return f"{type(self).__name__}({', '.join(changed)})"

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if k != "_strategy"}
        for name, value in state.items():
            if isinstance(value, SeedGenerator):
                numbers = ops.convert_to_numpy(value.state).tolist()
                state[name] = _SeedState(value.get_config(), numbers)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            if isinstance(value, _SeedState):
                generator = SeedGenerator.from_config(value.config)
                generator.state.assign(value.state)
                value = generator
            vars(self)[name] = value
        # A pickle lacks the keywords that were added after its release.
        built_in: Any = next(x for x in type(self).__mro__ if _is_built_in(x))
        defaults = {name: p.default for name, p in built_in._parameters().items()}
        self._settings = {**defaults, **self._settings}

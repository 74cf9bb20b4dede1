"""Read-only settings, seed state and configs: the part of a sampler that is data."""

import inspect
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import keras
from keras import ops, tree
from keras.random import SeedGenerator
from keras.saving import deserialize_keras_object, serialize_keras_object

from keras_samplers.arguments import checks
from keras_samplers.settings import resolver
from keras_samplers.settings.table import SamplerSpec

# The settings whose values are objects, and not plain data.
_OBJECT_SETTINGS = ("processors", "base_sampler")
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class _SeedState(NamedTuple):
    """Replaces a `SeedGenerator` in a pickle, since that holds a module.

    Stored pickles name this class and its module, so neither may be renamed.
    """

    config: dict[str, Any]
    state: list[int]


def _copy_containers(value: object) -> object:
    """Copies lists and dicts, so that a caller who changes them changes no setting."""
    if isinstance(value, list):
        return [_copy_containers(item) for item in value]
    return dict(value) if isinstance(value, dict) else value


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("keras_samplers.samplers.")


def _constructor_parameters(cls: Any) -> list[inspect.Parameter]:
    """The parameters of `cls.__init__`, without `self`."""
    return list(inspect.signature(cls.__init__).parameters.values())[1:]


class Configurable:
    """An object whose constructor's arguments are read-only attributes.

    The arguments are stored in `_settings`, from which the config, the `repr` and
    copies are derived.
    """

    _settings: Mapping[str, Any] = MappingProxyType({})

    def _set(self, spec: SamplerSpec | None = None, /, **settings: object) -> None:
        """Checks constructor arguments by the settings table, and stores them.

        Args:
            spec: The sampler's row in the table, which has its aliases and defaults.
            **settings: The arguments, as the user gave them.
        """
        self._settings = {**self._settings, **resolver.check_values(settings, spec)}

    def __getattr__(self, name: str) -> Any:
        if name not in self._settings:
            return super().__getattribute__(name)
        return _copy_containers(self._settings[name])

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._settings]

    def __setattr__(self, name: str, value: object) -> None:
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
            if base is object or "__init__" not in vars(base):
                continue
            for parameter in _constructor_parameters(base):
                if parameter.kind not in _VARIADIC:
                    parameters.setdefault(parameter.name, parameter)
        return parameters

    @property
    def variables(self) -> list[keras.Variable]:
        """All seed state: the variable of each `SeedGenerator` among the attributes."""
        variables: list[keras.Variable] = []
        for value in tree.flatten(list(vars(self).values())):
            if isinstance(value, SeedGenerator):
                variables.append(value.state)
            elif isinstance(value, Configurable):
                variables.extend(value.variables)
        return list({id(variable): variable for variable in variables}.values())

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

    def replace(self, **settings: object) -> Self:
        """A copy with some settings changed, which are checked as by the constructor.

        The copy starts from its `seed`, as any new sampler does. If only numbers
        differ, it uses the programs that were compiled for this one.

        Example:

        >>> ks.TopPSampler(0.8).replace(temperature=1.2)
        TopPSampler(p=0.8, temperature=1.2)
        """
        cls = type(self)
        accepted = self._parameters()
        unknown = {name: settings[name] for name in settings if name not in accepted}
        checks.no_extras(cls.__name__, unknown, accepted)

        config = self._config_with_objects()
        parameters = _constructor_parameters(cls)
        named = [x.name for x in parameters if x.kind not in _VARIADIC]
        for name in named:
            if name not in config and name not in settings:
                config[name] = self._subclass_argument(name)
        if not any(x.kind is x.VAR_KEYWORD for x in parameters):
            config = {name: config[name] for name in config if name in named}

        copy = cls.from_config(config | settings)
        if "_call_defaults" in vars(self):
            vars(copy)["_call_defaults"] = vars(self)["_call_defaults"]
        return copy

    def _config_with_objects(self) -> dict[str, Any]:
        """`get_config`, but with the processors and the base sampler as objects.

        They are not serialized, since a processor may have no config.
        """
        objects = {
            name: getattr(self, name)
            for name in _OBJECT_SETTINGS
            if name in self._settings
        }
        without_objects = object.__new__(type(self))
        vars(without_objects).update(
            vars(self), _settings={**self._settings, **dict.fromkeys(objects)}
        )
        if objects.get("base_sampler") is not None:  # The copy has its own seed state.
            objects["base_sampler"] = objects["base_sampler"].replace()
        config = without_objects.get_config()
        return config | {name: objects[name] for name in objects if name in config}

    def _subclass_argument(self, name: str) -> object:
        """The value of an argument that a user's subclass left out of its config."""
        if not hasattr(self, name):
            raise TypeError(
                f"To be copied, {type(self).__name__} must keep each argument in an "
                f"attribute of its name, or in `get_config`. Received: no `{name}`"
            )
        return getattr(self, name)

    def _changed(self) -> list[str]:
        """The names of the settings that are not at their defaults."""
        return [
            name
            for name, parameter in self._parameters().items()
            if name in self._settings and getattr(self, name) != parameter.default
        ]

    def __repr__(self) -> str:
        changed = (f"{name}={getattr(self, name)!r}" for name in self._changed())
        return f"{type(self).__name__}({', '.join(changed)})"

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        state.pop("_strategy", None)  # A cached property, which is built again.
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
        # A pickle lacks the settings that were added after its release.
        built_in: Any = next(filter(_is_built_in, type(self).__mro__))
        defaults = {
            name: parameter.default
            for name, parameter in built_in._parameters().items()
        }
        self._settings = {**defaults, **self._settings}

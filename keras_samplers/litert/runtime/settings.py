"""The settings that a file exported with `runtime_settings=True` takes as inputs."""

import dataclasses

from keras_samplers.settings import table
from keras_samplers.settings.kinds import Integer, Number


@dataclasses.dataclass(frozen=True)
class RuntimeSetting:
    """An input of an exported file, with one value for each prompt.

    Attributes:
        off: The value that switches the setting off, since a tensor holds no `None`.
        kind: The type and range of its values, which includes `off`.
    """

    off: int | float
    kind: Integer | Number

    @property
    def dtype(self) -> str:
        return "int32" if isinstance(self.kind, Integer) else "float32"


def _runtime_settings() -> dict[str, RuntimeSetting]:
    """One for each row of the table that has an `off_in_file`."""
    runtime_settings = {}
    for name, setting in (table.LIMITS | table.SETTINGS).items():
        off = setting.off_in_file
        if off is None:
            continue
        kind = setting.kind
        if isinstance(kind, Integer):
            kind = Integer(min(kind.low, int(off)), kind.high)
        assert isinstance(kind, Integer | Number), "An input must be a number."
        runtime_settings[name] = RuntimeSetting(off, kind)
    return runtime_settings


RUNTIME_SETTINGS = _runtime_settings()
# A file takes these if its sampler is greedy or draws.
RUNTIME_CUTS = [
    name for name in ("temperature", *table.CUTS) if name in RUNTIME_SETTINGS
]
# A file takes these with any sampler.
RUNTIME_PENALTIES = [
    name for name in table.PROCESSOR_SETTINGS if name in RUNTIME_SETTINGS
]

"""The options of an export, and the checks of them that need no model."""

import dataclasses
import os
import typing
from collections.abc import Mapping, Sequence

from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints import Constraint
from keras_samplers.text.chat.options import ChatOptions

_FORMATS = ("tf_saved_model", "litert")
_TARGETS = (None, "web")
_WEIGHT_BITS = {None: 32, "int8": 8, "int4": 4}  # By the value of `quantize`.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """The arguments of `Generator.export` after its path, which documents them.

    Creating the object checks them. The exceptions are `max_length`, `batch_size`,
    `stop_token_ids`, `source_shape` and the items of `calibration`, which the exporter
    checks against the model.
    """

    format: str
    max_length: int
    batch_size: int | None
    stop_token_ids: object
    quantize: str | None
    runtime_settings: bool
    constraint: Constraint | Sequence[Constraint] | None
    target: str | None
    verbose: bool
    source_shape: object
    chat: ChatOptions  # With the argument `tools`.
    tool_choice: object
    text_output: bool
    prompt_cache: bool
    calibration: object

    def __post_init__(self) -> None:
        checks.choice("format", self.format, _FORMATS)
        self._check_litert_option("quantize", self.quantize, tuple(_WEIGHT_BITS))
        self._check_litert_option("target", self.target, _TARGETS)
        checks.flag("runtime_settings", self.runtime_settings)
        checks.flag("text_output", self.text_output)
        checks.flag("prompt_cache", self.prompt_cache)
        self._check_calibration()
        checks.choice("verbose", self.verbose, (False, True, 0, 1))
        is_empty_list = self.chooses_constraint and not self.constraint
        all_valid = all(isinstance(item, Constraint) for item in self.constraints)
        if is_empty_list or not all_valid:
            expected = "a constraint, such as a `Regex`, or a list of them"
            raise TypeError(complaint("constraint", expected, self.constraint))
        if self.chat.tools and self.constraints and not self.chooses_constraint:
            expected = "a list or None, since with `tools` an input of the file chooses"
            raise ValueError(complaint("constraint", expected, self.constraint))

    def _check_calibration(self) -> None:
        value = self.calibration
        if value is None or value is False:
            return
        if self.quantize != "int4":
            expected = 'None, unless `quantize` is "int4"'
            raise ValueError(complaint("calibration", expected, value))
        names_a_file = isinstance(value, str | os.PathLike) and os.path.isfile(value)
        if names_a_file or value is True or isinstance(value, Mapping):
            expected = "texts or sources themselves, None or False, and no path or dict"
            raise TypeError(complaint("calibration", expected, value))

    def _check_litert_option(
        self, name: str, value: str | None, choices: Sequence[str | None]
    ) -> None:
        checks.choice(name, value, choices)
        if value is not None and not self.is_litert:
            expected = 'None, unless the format is "litert"'
            raise ValueError(complaint(name, expected, value))

    @property
    def is_litert(self) -> bool:
        """Whether the format is a LiteRT file, and not a SavedModel."""
        return self.format == "litert"

    @property
    def is_for_web(self) -> bool:
        """Whether the file must run in LiteRT.js."""
        return self.target == "web"

    @property
    def weight_bits(self) -> int:
        """The bits in which the file stores each weight of a matrix: 32, 8 or 4."""
        return _WEIGHT_BITS[self.quantize]

    def calibrates(self, seq2seq: bool) -> bool:
        """Whether the rounding is learned. A model cannot sample its own sources."""
        if self.calibration is None:
            return self.quantize == "int4" and not seq2seq
        return self.calibration is not False

    @property
    def chooses_constraint(self) -> bool:
        """Whether `constraint` is a list, among which an input of the file chooses."""
        return isinstance(self.constraint, list | tuple)

    @property
    def constraints(self) -> list[Constraint]:
        """`constraint` as a list, which is empty if there is none."""
        if self.constraint is None:
            return []
        if isinstance(self.constraint, list | tuple):
            return list(self.constraint)
        return [typing.cast(Constraint, self.constraint)]

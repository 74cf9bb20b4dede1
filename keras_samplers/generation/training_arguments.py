"""Turns the arguments of `fit`, `evaluate` and `predict` into what Keras takes."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
from keras import tree

from keras_samplers import backend
from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.datatypes.aliases import Tree
from keras_samplers.generation import training_data
from keras_samplers.generation.training_data import TextData
from keras_samplers.generation.training_samples import SampleMaker
from keras_samplers.text.generate_inputs import has_text

Options: TypeAlias = dict[str, Any]  # The arguments of a call, by name.

_DATA_NAMES = ("x", "y", "sample_weight")


def by_name(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Options:
    """The arguments of a call of one of `keras.Model`'s methods, all as keywords."""
    arguments = inspect.signature(method).bind(None, *args, **kwargs).arguments
    del arguments["self"]
    other_keywords = arguments.pop("kwargs", {})
    return arguments | other_keywords


@dataclasses.dataclass(frozen=True)
class TextConverter:
    """Replaces text among the arguments with samples, and passes other data through.

    Attributes:
        maker_for: Gives the `SampleMaker` for `x`, or raises without a tokenizer.
        assistant_only_loss: Whether only the replies of conversations are targets.
        takes_sources: Whether texts as `y` may go with ids or floats as `x`.
    """

    maker_for: Callable[[object], SampleMaker]
    assistant_only_loss: bool = False
    takes_sources: bool = False

    def __post_init__(self) -> None:
        checks.flag("assistant_only_loss", self.assistant_only_loss)

    def for_fit(self, options: Options) -> Options:
        if self._is_text(options):
            if (class_weight := options.get("class_weight")) is not None:
                expected = "left out with text; use `sample_weight`"
                raise ValueError(complaint("class_weight", expected, class_weight))
            if options.get("validation_split"):
                return self._split(options)
        converted = self.for_evaluate(options)
        return converted | {"validation_data": self._validation_data(options)}

    def for_evaluate(self, options: Options) -> Options:
        x, y, weights = map(options.get, _DATA_NAMES)
        if not self._is_text(options):
            if has_text(y):
                raise ValueError(complaint("y", "token ids, since `x` is no text", y))
            self._check_flag(None)
            return options
        maker = self.maker_for(x)
        if not backend.is_dataset(x):
            data = training_data.read(x, y, weights, maker.facts)
            samples = self._samples(maker, data)
            return options | dict(zip(_DATA_NAMES, samples, strict=True))
        for name in ("y", "sample_weight"):
            if options.get(name) is not None:
                expected = "in the dataset, whose elements may be `(x, y, weight)`"
                raise ValueError(complaint(name, expected, options[name]))
        self._check_flag(None)
        dataset = _batched(x, "batch_size", options.get("batch_size"))
        return options | {"x": _map_dataset(dataset, maker, maker.samples)}

    def for_predict(self, x: Any) -> Any:
        if not _holds_text(x):
            return x
        maker = self.maker_for(x)
        if backend.is_dataset(x):
            return _map_dataset(x, maker, lambda data: (maker.inputs(data),))
        return maker.inputs(training_data.read(x, None, None, maker.facts))

    def _is_text(self, options: Options) -> bool:
        has_text_targets = self.takes_sources and has_text(options.get("y"))
        return has_text_targets or _holds_text(options.get("x"))

    def _check_flag(self, data: TextData | None) -> None:
        """Raises if `assistant_only_loss` is set, and `data` has no use for it."""
        is_usable = data and data.are_conversations and data.completions is None
        if self.assistant_only_loss and not is_usable:
            expected = "False, unless `x` is conversations and there is no `y`"
            raise ValueError(complaint("assistant_only_loss", expected, True))

    def _samples(self, maker: SampleMaker, data: TextData) -> tuple[Tree, ...]:
        self._check_flag(data)
        samples = maker.samples(data, self.assistant_only_loss)
        if data.weights is None and not samples.weights.any():
            expected = "texts of at least two tokens, since the first is no target"
            raise ValueError(complaint("x", expected, data.inputs))
        return tuple(samples)

    def _split(self, options: Options) -> Options:
        """Splits the examples and not their rows, of which a long text has several."""
        x, y, weights = map(options.get, _DATA_NAMES)
        fraction = options["validation_split"]
        if options.get("validation_data") is not None or backend.is_dataset(x):
            expected = "left out if there is `validation_data`, or if `x` is a dataset"
            raise ValueError(complaint("validation_split", expected, fraction))
        maker = self.maker_for(x)
        data = training_data.read(x, y, weights, maker.facts)
        training, validation = data.split(fraction)
        return options | {
            **dict(zip(_DATA_NAMES, self._samples(maker, training), strict=True)),
            "validation_data": self._samples(maker, validation),
            "validation_split": 0.0,
        }

    def _validation_data(self, options: Options) -> Any:
        data = options.get("validation_data")
        parts = data if isinstance(data, tuple) else (data,)
        if not any(map(_holds_text, parts)):
            return data
        if len(parts) > len(_DATA_NAMES):
            expected = "`x`, `(x, y)` or `(x, y, sample_weight)`"
            raise ValueError(complaint("validation_data", expected, data))
        arguments = dict(zip(_DATA_NAMES, parts, strict=False))
        if not backend.is_dataset(parts[0]):
            return tuple(map(self.for_evaluate(arguments).get, _DATA_NAMES))
        batch_size = options.get("validation_batch_size")
        if not _is_batched(parts[0]):
            batch_size = batch_size or options.get("batch_size")
        arguments["x"] = _batched(parts[0], "validation_batch_size", batch_size)
        return self.for_evaluate(arguments)["x"]


def _holds_text(x: Any) -> bool:
    return training_data.holds_text(x.element_spec if backend.is_dataset(x) else x)


def _is_batched(dataset: Any) -> bool:
    return all(spec.shape.rank != 0 for spec in tree.flatten(dataset.element_spec))


def _batched(dataset: Any, name: str, batch_size: int | None) -> Any:
    """Applies the argument `name` to a dataset, for which Keras would ignore it."""
    if batch_size is None:
        return dataset
    if _is_batched(dataset):
        expected = "left out, since the dataset has batches already"
        raise ValueError(complaint(name, expected, batch_size))
    return dataset.batch(checks.integer(name, batch_size, 1))


def _map_dataset(
    dataset: Any, maker: SampleMaker, convert: Callable[[TextData], Tree]
) -> Any:
    """Maps `convert` over a dataset of `x`, `(x, y)` or `(x, y, sample_weight)`."""
    if training_data.is_multimodal(dataset.element_spec):
        # Images and audio may be ragged, and are worth mapping in parallel.
        return backend.map_dataset(dataset, maker.preprocessor_for(dataset))

    def convert_element(element: Tree) -> Tree:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(element)
        return tuple(convert(training_data.read(x, y, weights, maker.facts)))

    return backend.map_dataset_in_python(dataset, convert_element)

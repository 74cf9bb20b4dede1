"""Reads the texts and conversations that `fit` and `evaluate` take, in all forms."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.arguments.host_arrays import to_python
from keras_samplers.text.generate_inputs import (
    as_conversations,
    has_text,
    is_list_of,
    read_sources,
)
from keras_samplers.text.model_facts import ModelFacts
from keras_samplers.text.prompt_batch import PromptBatch
from keras_samplers.text.prompt_checks import check_unicode

# The columns that a table of examples may have: its inputs, and any completions.
_CAUSAL_FORMS = (("messages",), ("prompt", "completion"), ("text",))
_SEQ2SEQ_FORMS = (("encoder_text", "decoder_text"), ("prompt", "completion"))
# A dict with one of these keys is for the preprocessor of a multimodal model.
_PREPROCESSOR_KEYS = {"prompts", "images", "audio"}
# These would change what the model reads, unlike a column such as `id` or `source`.
_UNUSABLE_COLUMNS = ("tools", "documents", "chat_template_kwargs", "image", "images")


@dataclasses.dataclass(frozen=True)
class TextData:
    """Checked examples, which are not yet tokenized.

    Attributes:
        inputs: A list of texts or of conversations, a preprocessor's dict, or the
            `PromptBatch` of an `EncoderDecoder`'s sources that are no texts.
        completions: What is to follow each input: a text after a text, and a list of
            messages after a conversation. `None` if the inputs are all there is.
        weights: float32, one for each example, or `None`.
    """

    inputs: Any
    completions: list[Any] | None = None
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        if isinstance(self.inputs, dict):
            return len(next(iter(self.inputs.values())))
        return len(self.inputs)

    @property
    def are_conversations(self) -> bool:
        return isinstance(self.inputs, list) and isinstance(self.inputs[0], list)

    def split(self, validation_split: float) -> tuple[Self, Self]:
        """The examples to train on, and the last ones to validate on, as in Keras."""
        fraction = checks.number("validation_split", validation_split, 0, 1)
        count = math.floor(len(self) * (1 - fraction))
        if not 0 < count < len(self):
            expected = f"a share that leaves some of {len(self)} examples on each side"
            raise ValueError(complaint("validation_split", expected, fraction))
        return self._take(slice(count)), self._take(slice(count, None))

    def _take(self, rows: slice) -> Self:
        def take(column: Any) -> Any:
            if isinstance(column, dict):
                return {key: take(value) for key, value in column.items()}
            if isinstance(column, PromptBatch):
                return column.take(np.arange(len(column))[rows])
            return None if column is None else column[rows]

        return type(self)(take(self.inputs), take(self.completions), take(self.weights))


def holds_text(x: object) -> bool:
    """Whether `x` is for `read`, and not numbers that Keras can take as they are."""
    if (names := _table_columns(x)) is not None:
        forms = (*_CAUSAL_FORMS, *_SEQ2SEQ_FORMS)
        return any(form[0] in names for form in forms)
    if isinstance(x, Sequence) and not isinstance(x, list | tuple | str | bytes):
        return len(x) > 0 and has_text(x[0])
    return has_text(x)


def is_multimodal(x: object) -> bool:
    """Whether `x` is a dict that only a KerasHub preprocessor can read."""
    return isinstance(x, Mapping) and bool(_PREPROCESSOR_KEYS & x.keys())


def read(x: Any, y: Any, sample_weight: Any, model: ModelFacts) -> TextData:
    """Checks the three arguments of `fit`, of which `x` or `y` holds text."""
    seq2seq = model.seq2seq
    if model.encoder_decoder is not None and not holds_text(x):
        sources = read_sources(x, model.encoder_decoder, None).prompts
        data = TextData(sources, _completions(y, len(sources), after_texts=True))
    elif is_multimodal(x):
        _refuse_y(y, list(x))
        data = TextData(dict(x))
    else:
        columns = _as_columns(x)
        if columns is not None:
            form = _form_of(columns, _SEQ2SEQ_FORMS if seq2seq else _CAUSAL_FORMS)
            x = columns[form[0]]
            if len(form) == 2:
                _refuse_y(y, form)
                y = columns[form[1]]
        inputs = _examples("x", x)
        after_texts = isinstance(inputs[0], str)
        completions = None if y is None else _completions(y, len(inputs), after_texts)
        data = TextData(inputs, completions)
    if seq2seq and isinstance(data.inputs, list):
        if data.are_conversations:
            raise ValueError(complaint("x", "texts, for a seq2seq model", x))
        if data.completions is None:
            expected = "the target texts of a seq2seq model, unless `x` has them"
            raise ValueError(complaint("y", expected, y))
    return dataclasses.replace(data, weights=_weights(sample_weight, len(data)))


def _table_columns(x: Any) -> list[str] | None:
    """The column names of a Hugging Face `Dataset` or a pandas `DataFrame`."""
    names = getattr(x, "column_names", getattr(x, "columns", None))
    return None if names is None or not hasattr(x, "__len__") else list(names)


def _as_columns(x: Any) -> Mapping[str, Any] | None:
    """A table, a dict of columns or a list of rows as columns, and else `None`."""
    if isinstance(x, Mapping):
        return x
    if (names := _table_columns(x)) is not None:
        return {name: x[name] for name in names}
    rows = _as_list(x)
    # A list of messages is a conversation, and no list of rows.
    if not (rows and is_list_of(Mapping, rows)) or any("role" in row for row in rows):
        return None
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: [row.get(key) for row in rows] for key in keys}


def _form_of(
    columns: Mapping[str, Any], forms: Sequence[tuple[str, ...]]
) -> tuple[str, ...]:
    matches = [form for form in forms if set(form) <= columns.keys()]
    if len(matches) != 1:
        names = "; ".join(" and ".join(map(repr, form)) for form in forms)
        raise ValueError(
            f"The rows of `x` must have exactly one of: {names}. "
            f"Received: keys={list(columns)}"
        )
    for name in _UNUSABLE_COLUMNS:
        if name in columns and any(_as_list(columns[name])):
            raise ValueError(
                f"Training cannot use the column `{name}`. Remove it, or write it into "
                f"the messages. Received: keys={list(columns)}"
            )
    return matches[0]


def _refuse_y(y: object, keys: Sequence[str]) -> None:
    if y is not None:
        expected = f"left out, since `x` has the keys {list(keys)}"
        raise ValueError(complaint("y", expected, y))


def _as_list(value: Any) -> list[Any]:
    items = to_python(value)
    if isinstance(items, Sequence) and not isinstance(items, str):
        return list(items)
    return [items]


def _examples(name: str, value: object) -> list[Any]:
    """A list of texts, or a list of conversations."""
    items = _as_list(value)
    if conversations := as_conversations(items):
        return [list(map(_without_blanks, messages)) for messages in conversations]
    if not (items and is_list_of(str, items)):
        raise ValueError(complaint(name, "texts or conversations", value))
    check_unicode(items, name)
    return items


def _without_blanks(message: object) -> object:
    """A table gives each message all keys, with `None` where it had no such key."""
    if not isinstance(message, Mapping):
        return message
    return {
        key: to_python(value)
        for key, value in message.items()
        if value is not None or key == "content"
    }


def _completions(y: object, count: int, after_texts: bool) -> list[Any]:
    completions = _examples("y", y)
    if len(completions) != count:
        raise ValueError(
            "`y` must have a completion for each example of `x`. "
            f"Received: {len(completions)} completions for {count} examples"
        )
    are_texts = isinstance(completions[0], str)
    if after_texts:
        if not are_texts:
            raise ValueError(complaint("y", "texts, since `x` is texts", y))
        return completions
    if are_texts:
        return [[{"role": "assistant", "content": text}] for text in completions]
    return completions


def _weights(sample_weight: object, count: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.array(_as_list(sample_weight), object)
    is_valid = weights.shape == (count,) and all(
        isinstance(weight, int | float) and 0 <= weight < math.inf for weight in weights
    )
    if not is_valid:
        expected = f"one finite number of at least 0 for each of the {count} examples"
        raise ValueError(complaint("sample_weight", expected, sample_weight))
    return weights.astype("float32")

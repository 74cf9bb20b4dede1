"""`InputLayout`: which input of a model is the source, the target or a mask."""

import dataclasses
import enum
from typing import Any, NamedTuple, Self

import keras
from keras import tree

from keras_samplers.arguments.checks import complaint, is_integer
from keras_samplers.datatypes.aliases import Tree
from keras_samplers.text.common_prefix import common_prefix_length
from keras_samplers.text.encoder_decoder_spec import OpenShape


class Role(enum.Enum):
    """What an input holds. After an `encoder`, a source is one of its outputs."""

    SOURCE = enum.auto()
    SOURCE_MASK = enum.auto()
    TARGET = enum.auto()
    TARGET_MASK = enum.auto()


class Input(NamedTuple):
    """One item of the list or the dict that a model takes.

    Attributes:
        name: Its key, or the name of its `keras.Input`. Empty if it has neither.
        shape: Its shape without the batch axis, or `None` if that is unknown.
        dtype: That of its `keras.Input`. Without one it is `None`, and `shape` is only
            that of the model's first call.
    """

    name: str = ""
    shape: OpenShape | None = None
    dtype: str | None = None


@dataclasses.dataclass(frozen=True)
class InputLayout:
    """A model's inputs in the order in which they were written, each with its role.

    Attributes:
        container: `dict`, `list`, or `None` for a single tensor.
    """

    inputs: list[Input]
    roles: list[Role]
    container: type | None

    @classmethod
    def of_encoder(cls, encoder: keras.Layer) -> Self:
        """The layout of an `encoder`, which takes the source and perhaps its mask."""
        container, inputs = _inputs_of(encoder) or (None, [Input()])
        layout = cls(inputs, _roles(inputs, None), container)
        layout.require_one_source("`encoder` must take one source")
        return layout

    @classmethod
    def of_model(
        cls, model: keras.Model, target_input: object, example: Tree = None
    ) -> Self:
        """The layout of the `model` of an `EncoderDecoder`.

        Args:
            model: The model.
            target_input: The name or the index of the target, or `None` for the last.
            example: Its inputs, which give the keys of a dict before the first call.
        """
        container, inputs = _inputs_of(model) or _inputs_before_first_call(
            example, target_input
        )
        if len(inputs) < 2:
            raise ValueError(
                "`model` must take a source and target ids, in a list or a dict. A "
                "model of one input needs no `EncoderDecoder`. "
                f"Received: input shapes={[x.shape for x in inputs]}"
            )
        target_index = _target_index(inputs, target_input)
        return cls(inputs, _roles(inputs, target_index), container)

    def input_for(self, role: Role) -> Input:
        """The first input that has this role."""
        return self.inputs[self.roles.index(role)]

    def require_one_source(self, requirement: str) -> None:
        if self.roles.count(Role.SOURCE) != 1:
            raise ValueError(
                f'{requirement}. Any other input must be a padding mask, with "mask" '
                f"in its name. Received: inputs={[x.name for x in self.inputs]}"
            )

    def pack(
        self,
        source: Tree,
        source_mask: object,
        target: object = None,
        target_mask: object = None,
    ) -> Tree:
        """Returns the inputs as the model takes them.

        `source` may be the several outputs of an encoder.
        """
        by_role = {
            Role.SOURCE_MASK: source_mask,
            Role.TARGET: target,
            Role.TARGET_MASK: target_mask,
        }
        sources = self._spread(source)
        values = [
            sources[i] if i in sources else by_role[role]
            for i, role in enumerate(self.roles)
        ]
        if self.container is dict:
            return {x.name: value for x, value in zip(self.inputs, values, strict=True)}
        return values if self.container is list else values[0]

    def _spread(self, source: Tree) -> dict[int, Tree]:
        """Gives each of an encoder's outputs to an input, by name or else in order."""
        slots = [i for i, role in enumerate(self.roles) if role is Role.SOURCE]
        masks = [i for i, role in enumerate(self.roles) if role is Role.SOURCE_MASK]
        if isinstance(source, dict):
            indices = {x.name: i for i, x in enumerate(self.inputs)}
            named = {indices[key]: x for key, x in source.items() if key in indices}
            if named.keys() >= set(slots):
                return {i: named[i] for i in named.keys() & {*slots, *masks}}
        elif isinstance(source, list | tuple):
            for candidates in (sorted(slots + masks), slots):
                if len(candidates) == len(source) > 1:
                    return dict(zip(candidates, source, strict=True))
        if len(slots) == 1:
            return {slots[0]: source}
        raise ValueError(
            "`model` must take the outputs of `encoder`, and the target ids. "
            f"Received: {len(tree.flatten(source))} outputs for {len(slots)} inputs"
        )


def _inputs_of(model: keras.Layer) -> tuple[type | None, list[Input]] | None:
    """The container and the inputs that a model declares, or was first called on."""
    structure: Any
    if isinstance(model, keras.Model) and getattr(model, "inputs", None):
        is_sequential = isinstance(model, keras.Sequential)
        structure = model.inputs[0] if is_sequential else model.input
        if is_sequential and structure.shape[0] is not None:
            # It had no `Input`, and made one of its first batch. That fixes no size.
            structure = structure.shape
    else:
        structure = (model.get_build_config() or {}).get("input_shape")
    if structure is None:
        return None
    if isinstance(structure, dict):
        inputs = [_input(item)._replace(name=key) for key, item in structure.items()]
        return dict, inputs
    if isinstance(structure, keras.KerasTensor) or _is_shape(structure):
        return None, [_input(structure)]
    return list, [_input(item) for item in structure]


def _input(item: Any) -> Input:
    """Describes a symbolic tensor, a shape, or a nest of those."""
    if isinstance(item, keras.KerasTensor):
        return Input(item.name, tuple(item.shape[1:]), item.dtype)
    return Input(shape=tuple(item[1:])) if _is_shape(item) else Input()


def _is_shape(value: object) -> bool:
    if not isinstance(value, list | tuple):
        return False
    return all(size is None or is_integer(size) for size in value)


def _inputs_before_first_call(
    example: Tree, target_input: object
) -> tuple[type, list[Input]]:
    if isinstance(example, dict):
        return dict, [Input(key) for key in example]
    if isinstance(target_input, str):
        raise ValueError(
            "A subclassed `model` that takes a dict must be called or trained once, to "
            f"show its keys. Received: target_input={target_input!r}"
        )
    return list, [Input(), Input()]


def _target_index(inputs: list[Input], target_input: object) -> int:
    names = [x.name for x in inputs]
    if target_input is None:
        others = [i for i, name in enumerate(names) if not _is_mask(name)]
        return max(others, default=len(inputs) - 1)
    if isinstance(target_input, str) and target_input and target_input in names:
        return names.index(target_input)
    if is_integer(target_input) and -len(inputs) <= target_input < len(inputs):
        return int(target_input) % len(inputs)
    expected = f"the index of one of the model's {len(inputs)} inputs"
    if all(names):
        expected += f", or one of their names {names}"
    raise ValueError(complaint("target_input", expected, target_input))


def _is_mask(name: str) -> bool:
    return "mask" in name.lower() and "masked" not in name.lower()


def _roles(inputs: list[Input], target_index: int | None) -> list[Role]:
    """The role of each input. A mask belongs to the input that it is named after."""
    names = [x.name for x in inputs]
    roles = {i: Role.SOURCE for i, name in enumerate(names) if not _is_mask(name)}
    if target_index is not None:
        roles[target_index] = Role.TARGET

    def mask_role(name: str) -> Role:
        overlaps = {i: common_prefix_length(name, names[i]) for i in roles}
        longest = max(overlaps.values(), default=0)
        masked = {roles[i] for i, overlap in overlaps.items() if overlap == longest}
        if len(masked) != 1:
            raise ValueError(
                "The name of a mask must begin as that of the input that it masks, as "
                f'in "source" and "source_mask". Received: {name!r} among {names}'
            )
        return Role.TARGET_MASK if Role.TARGET in masked else Role.SOURCE_MASK

    return [roles.get(i) or mask_role(name) for i, name in enumerate(names)]

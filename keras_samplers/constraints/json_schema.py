"""`JsonSchema`: JSON that is valid under a schema."""

import functools
import json
import warnings
from typing import Any, NamedTuple

from keras_samplers.arguments import checks, size_limits
from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints import automaton
from keras_samplers.constraints.constraint import Constraint
from keras_samplers.constraints.schema import unenforced
from keras_samplers.constraints.schema.grammar import Grammar, Uncountable
from keras_samplers.constraints.schema.report import Report
from keras_samplers.constraints.workspace import TooLarge, workspace


class JsonSchema(Constraint):
    """The generated text must be JSON that is valid under a schema.

    Every text that it allows is valid, but it does not allow every valid text:
    properties come in their declared order, and whitespace is one optional space after
    each comma and colon.

    Args:
        schema: A dict, JSON text, or a Pydantic class.
        strict: Whether a keyword that cannot be enforced is an error. If not, it is
            ignored with a warning. Either way, a branch of an `anyOf` or a `oneOf` that
            has such a keyword is left out with a warning, if another branch remains.
        max_depth: How many levels a recursive `$ref` may descend, and how deeply a
            value may nest where the schema does not describe it.
        additional_properties: `False` leaves out undeclared properties everywhere.
        fast_forward: Whether to write forced text, such as the name of a required
            property, in its longest tokens.

    Example:

    >>> age = ks.JsonSchema({"type": "integer", "minimum": 0, "maximum": 120})
    >>> age.matches("42"), age.matches("121")
    (True, False)
    """

    _closes_declared_objects = False  # See `Grammar`.

    def __init__(
        self,
        schema: object,
        *,
        strict: bool = True,
        max_depth: int = 4,
        additional_properties: bool = True,
        fast_forward: bool = False,
    ) -> None:
        super().__init__(fast_forward=fast_forward)
        # The schema is stored as text, so that nothing can change it or reorder it.
        self._config: dict[str, Any] = {
            "schema": _as_text(schema),
            "strict": checks.flag("strict", strict),
            "max_depth": checks.integer(
                "max_depth", max_depth, 0, size_limits.SCHEMA_DEPTH
            ),
            "additional_properties": checks.flag(
                "additional_properties", additional_properties
            ),
        }
        self._automaton, report = _automaton_of(self._options(frozenset()))
        self._size_advice = report.size_advice()
        for message in report.warnings:
            warnings.warn(message, stacklevel=2)

    @property
    def schema(self) -> Any:
        """A copy of the schema, as a dict."""
        return json.loads(self._config["schema"])

    def get_config(self) -> dict[str, Any]:
        return self._config | super().get_config()

    def _build(
        self, special_tokens: tuple[str, ...], unrolled_limits: frozenset[int]
    ) -> automaton.Automaton:
        if not unrolled_limits:
            return self._automaton
        return _automaton_of(self._options(unrolled_limits))[0]

    def _options(self, unrolled_limits: frozenset[int]) -> "_Options":
        return _Options(
            **self._config,
            closes_declared_objects=self._closes_declared_objects,
            unrolled_limits=unrolled_limits,
        )


class _Options(NamedTuple):
    """All that a schema's automaton depends on. `Grammar` explains the last two."""

    schema: str
    strict: bool
    max_depth: int
    additional_properties: bool
    closes_declared_objects: bool
    unrolled_limits: frozenset[int]


def _as_text(schema: object) -> str:
    """Checks the argument `schema`, and returns it as normalized JSON text."""
    expected = "a dict, JSON text or a Pydantic class"
    if hasattr(schema, "model_json_schema") and hasattr(
        schema, "__pydantic_validator__"
    ):
        # Imported here, since only those who have such a class have Pydantic.
        from keras_samplers.constraints.schema.pydantic_schema import schema_of

        schema = schema_of(schema)
    elif hasattr(schema, "model_json_schema"):
        schema = schema.model_json_schema()
    if not isinstance(schema, dict | bool | str | bytes):
        raise TypeError(complaint("schema", expected, schema))
    try:
        if isinstance(schema, str | bytes):
            # `json.loads` skips a byte order mark only in bytes.
            schema = json.loads(schema.encode() if isinstance(schema, str) else schema)
        text = json.dumps(schema)
    except (TypeError, ValueError, RecursionError) as error:
        expected += f", but it is not valid JSON ({error})"
        raise ValueError(complaint("schema", expected, schema)) from None
    if len(text) > size_limits.SCHEMA_CHARACTERS:
        expected = f"at most {size_limits.SCHEMA_CHARACTERS:,} characters of JSON"
        raise ValueError(complaint("schema", expected, schema))
    return text


@functools.lru_cache(maxsize=size_limits.CACHED_AUTOMATA)
def _automaton_of(options: _Options) -> tuple[automaton.Automaton, Report]:
    result, report = _compile(options, leave_out=True)
    if result is None and report.has_left_out:  # A branch that was left out is needed.
        result, report = _compile(options, leave_out=False)
    if result is None:
        raise report.unsatisfiable()
    return result, report


def _compile(
    options: _Options, leave_out: bool
) -> tuple[automaton.Automaton | None, Report]:
    """The automaton, or `None` if no text is valid. It may take several attempts."""
    # Imported here, so that running exported files does not need `referencing`.
    from keras_samplers.constraints.schema.reader import read

    schema = json.loads(options.schema)
    unrolled_limits = options.unrolled_limits
    uncountable: frozenset[str] = frozenset()
    with workspace():
        while True:
            report = Report(options.strict)
            try:
                root = read(schema, uncountable)
                unenforced.resolve(root, report, leave_out)
                grammar = Grammar(
                    report,
                    options.additional_properties,
                    options.closes_declared_objects,
                    unrolled_limits,
                    uncountable,
                )
                expression = grammar.value((root,), options.max_depth)
                return automaton.build(expression), report
            except automaton.MixedCaps as mixed:
                # Try again, with a state for each length in place of the counter.
                unrolled_limits |= mixed.limits
            except Uncountable as error:
                uncountable |= {error.path}
            except (TooLarge, RecursionError):
                raise report.too_large() from None

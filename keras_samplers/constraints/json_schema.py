"""`JsonSchema`: JSON that is valid under a schema."""

import functools
import json
import warnings
from typing import Any

from keras_samplers import _checks, _limits
from keras_samplers._checks import complaint
from keras_samplers.constraints import automaton, expressions
from keras_samplers.constraints.constraint import Constraint
from keras_samplers.constraints.schema.grammar import Grammar
from keras_samplers.constraints.schema.report import Report


class JsonSchema(Constraint):
    """The generated text must be JSON that is valid under a schema.

    All that it allows is valid, but it does not allow all that is valid: properties
    come in their declared order, and whitespace is one optional space after each comma
    and colon.

    Args:
        schema: A dict, JSON text, or a Pydantic class.
        strict: Whether a keyword that cannot be enforced is an error. If not, it is
            ignored with a warning.
        max_depth: How deep recursion may go, and values that the schema leaves free.
        additional_properties: `False` leaves out undeclared properties everywhere.

    Example:

    >>> age = ks.JsonSchema({"type": "integer", "minimum": 0, "maximum": 120})
    >>> age.matches("42"), age.matches("121")
    (True, False)
    """

    def __init__(
        self,
        schema: Any,
        *,
        strict: bool = True,
        max_depth: int = 4,
        additional_properties: bool = True,
    ) -> None:
        # As text, so that no later change of a dict, or of its order, reaches it.
        self._config: dict[str, Any] = {
            "schema": _as_text(schema),
            "strict": _checks.flag("strict", strict),
            "max_depth": _checks.integer(
                "max_depth", max_depth, 0, _limits.SCHEMA_DEPTH
            ),
            "additional_properties": _checks.flag(
                "additional_properties", additional_properties
            ),
        }
        self._automaton, report = _automaton_of(**self._config)
        self._advice = report.advice()
        for message in report.ignored:
            warnings.warn(message, stacklevel=2)

    @property
    def schema(self) -> Any:
        """A copy of the schema, as a dict."""
        return json.loads(self._config["schema"])

    def get_config(self) -> dict[str, Any]:
        return dict(self._config)


def _as_text(schema: Any) -> str:
    expected = "a dict, JSON text or a Pydantic class"
    if hasattr(schema, "model_json_schema"):
        schema = schema.model_json_schema()
    if not isinstance(schema, dict | bool | str | bytes):
        raise TypeError(complaint("schema", expected, schema))
    try:
        if isinstance(schema, str | bytes):  # From bytes, `loads` skips a BOM.
            schema = json.loads(schema.encode() if isinstance(schema, str) else schema)
        text = json.dumps(schema)
    except (TypeError, ValueError, RecursionError) as error:
        expected += f", but it is not valid JSON ({error})"
        raise ValueError(complaint("schema", expected, schema)) from None
    if len(text) > _limits.SCHEMA_CHARACTERS:
        expected = f"at most {_limits.SCHEMA_CHARACTERS:,} characters of JSON"
        raise ValueError(complaint("schema", expected, schema))
    return text


@functools.lru_cache(maxsize=_limits.KEPT_AUTOMATA)
def _automaton_of(
    schema: str, strict: bool, max_depth: int, additional_properties: bool
) -> tuple[automaton.Automaton, Report]:
    # Here, so that a machine that only runs exported files needs no `referencing`.
    from keras_samplers.constraints.schema.reader import read

    report = Report(strict)
    unrolled: frozenset[int] = frozenset()
    try:
        with expressions.workspace():
            root = read(json.loads(schema), report)
            while True:
                grammar = Grammar(report, additional_properties, unrolled)
                try:
                    found = automaton.build(grammar.value((root,), max_depth))
                    break
                except automaton.MixedCaps as mixed:
                    unrolled |= mixed.limits
    except (expressions.TooLarge, RecursionError):
        raise report.too_large() from None
    if found is None:
        raise report.unsatisfiable()
    return found, report

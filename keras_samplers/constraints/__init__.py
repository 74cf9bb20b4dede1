"""Regexes, choices, JSON schemas and tool calls, and the tables that enforce them.

A constraint is compiled in three steps: to an `Expression` over bytes, then to an
`Automaton` over bytes, and then, for one vocabulary, to a `TokenTable`. All of this
uses only NumPy. Keras is imported only when `Constraint.bind` is called.
"""

from keras_samplers.constraints.choice import Choice
from keras_samplers.constraints.concat import Concat
from keras_samplers.constraints.constraint import Constraint
from keras_samplers.constraints.json_schema import JsonSchema
from keras_samplers.constraints.regex import Regex
from keras_samplers.constraints.until import Until

__all__ = ["Choice", "Concat", "Constraint", "JsonSchema", "Regex", "Until"]

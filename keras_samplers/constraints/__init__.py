"""Regexes, choices and JSON schemas, and the tables that enforce them on tokens.

A constraint becomes an `Expression`, then an `Automaton` over bytes, and with a
vocabulary a `TokenTable`. All but `bound.py` is plain NumPy, and starts no Keras.
"""

from keras_samplers.constraints.choice import Choice
from keras_samplers.constraints.constraint import Constraint
from keras_samplers.constraints.json_schema import JsonSchema
from keras_samplers.constraints.regex import Regex

__all__ = ["Choice", "Constraint", "JsonSchema", "Regex"]

"""Translates a JSON schema into an `Expression` for the JSON texts that it allows.

`pydantic_schema` gives the schema of a class. `reader` turns a schema into `rules`, and
`unenforced` deals with those that no automaton can check. `alternatives` multiplies out
their logic, and `grammar` builds the expression, with `numbers` and `strings`.
"""

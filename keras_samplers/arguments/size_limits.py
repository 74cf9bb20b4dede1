"""The largest sizes that a call may have, and the sizes of caches.

`docs/limits.md` states them for users.
"""

# Samplers.
BEAMS = 4096  # Each beam has this many candidates too, so the cost is quadratic.
GROUPS = 256  # Each group of beams adds ops to the graph.
RETURNED_SEQUENCES = 2**16
DRAFT_TOKENS = 1024
DRY_REPEAT_LENGTH = 64  # The longest repeat, in tokens, that DRY looks for.

# Sequences and texts.
LENGTH = 2**20  # Tokens. A search allocates buffers of the full length at its start.
STOP_STRING_BYTES = 512  # The automaton has a row of the vocabulary's size per byte.
LINE = 2**22  # Characters in a line of prompts: about a million tokens of English.

# Exported files.
EXPORT_LENGTH = 2**17  # Tokens.
FLATBUFFER_BYTES = 2**31 - 2**27  # For weights. With the graphs, the limit is 2 GB.

# Constraints.
CONSTRAINT_STATES = 2**18
CONSTRAINT_STEPS = 2**22  # Units of work in building an automaton: some seconds.
TOKEN_TABLE_ENTRIES = 2**25  # Pairs of a state and a class of tokens that it allows.
PATTERN_CHARACTERS = 2**16
MARKER_CHARACTERS = 256  # Of an `Until`.
SCHEMA_CHARACTERS = 2**22
SCHEMA_NESTING = 64  # Schemas inside one another, counting each `$ref`.
SCHEMA_DEPTH = 32  # The largest `max_depth` of a `JsonSchema`.
SCHEMA_ALTERNATIVES = 1024  # For one value, with `anyOf` and the like multiplied out.
BATCH_TABLE_BYTES = 2**30  # The token tables of all the constraints in one batch.
CACHED_AUTOMATA = 16  # For each class of constraint.
CACHED_TOOLS = 256  # The automata of their arguments.
CACHED_TABLE_BYTES = 2**28

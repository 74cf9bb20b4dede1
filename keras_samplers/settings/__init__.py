"""The samplers' names and settings, as data. No Keras.

- `table.py` lists every setting and every sampler. A new setting starts there.
- `kinds.py` has the types and ranges that the table's rows use.
- `resolver.py` interprets names and values by the table. The samplers' constructors,
  the command line and `load_litert` all call it.
"""

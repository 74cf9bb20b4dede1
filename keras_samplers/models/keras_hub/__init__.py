"""Everything that depends on how KerasHub works inside.

A new release of KerasHub can break the code in this package, and should break no other.
`private.py` reads the private attributes of its layers, for the families.
"""

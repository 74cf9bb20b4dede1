"""The search algorithms, each as pure functions of a named state.

`base.py` has the protocol, and `mirostat.py` is the shortest example.
"""

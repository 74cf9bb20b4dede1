"""The penalties, bans and stops that samplers share: one file for each `Processor`.

`registry.py` lists them in the order in which they run.
"""

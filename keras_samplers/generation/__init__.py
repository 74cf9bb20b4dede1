"""`Generator`, and how it batches, runs, scores and trains.

A call becomes a `Request`. The `Scheduler` owns it from there: it splits the prompts
into groups, lays out their batches, and gives each batch to a `Runner`.
"""

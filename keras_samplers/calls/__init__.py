"""One call of `generate`, and its answers, for a live model or a file. No Keras.

`Call` holds the checked arguments. Whatever runs the model fills a `Result`, which
`outputs` turns into texts, ids or `Answer` objects, and `pieces` into a stream.
"""

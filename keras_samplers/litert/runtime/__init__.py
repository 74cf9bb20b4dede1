"""Runs an exported LiteRT file. Nothing here imports Keras or TensorFlow.

`file_generator.load_litert` is the entry point. `reading` gets the file's `manifest`,
`tokenizer` rebuilds the tokenizer from it, and `loop` runs the file's `prefill` and
`step` in one of the `runtimes`.
"""

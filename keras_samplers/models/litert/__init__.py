"""Runs an exported LiteRT file. Nothing here imports Keras or TensorFlow."""

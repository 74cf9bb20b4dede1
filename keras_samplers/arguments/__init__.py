"""Checks and converts the arguments that users pass. It does not import Keras."""

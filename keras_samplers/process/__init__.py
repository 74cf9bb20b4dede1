"""Process-wide concerns: logs, memory and the disk cache. It does not import Keras."""

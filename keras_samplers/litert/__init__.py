"""Exported files: `export/` writes one, and `runtime/` runs it without Keras."""

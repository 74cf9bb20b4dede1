"""Text in and out: tokenizers, inputs, outputs, stop strings and streaming."""

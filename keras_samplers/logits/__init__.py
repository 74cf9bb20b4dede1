"""Pure functions of tensors: truncation, drawing and the random hash."""

"""The plain data that the loop and the host exchange. No Keras."""

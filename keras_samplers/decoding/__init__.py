"""The algorithms as pure steps, and the drivers that run them."""

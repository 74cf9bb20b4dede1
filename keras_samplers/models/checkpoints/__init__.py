"""Loads pretrained models. What differs between their families is in `families/`."""

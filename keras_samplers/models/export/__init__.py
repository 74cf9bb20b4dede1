"""Writes a model, its cache, its sampler and its stops to one file."""

"""The ways to call a sampler directly, without a `Generator`."""

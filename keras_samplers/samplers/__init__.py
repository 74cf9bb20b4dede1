"""The sampler classes: settings, checks and configs. Import them from the top level."""

"""Writes a model, its cache, its sampler and its stops to one file.

`exporter.export` is the entry point. An export goes through these modules in order:

1. `options` checks the arguments, and `destination` checks the path.
2. `inputs` and `signatures` trace the functions `generate`, `prefill` and `step`.
3. `saved_model` writes them as a SavedModel.
4. For LiteRT, `litert_file` goes on from there. `converter` turns the SavedModel into a
   flatbuffer, `weights` fills in and quantizes the weights, and `boundary` mends the
   inputs and outputs.
5. `verification` runs the new file beside the live model.
"""

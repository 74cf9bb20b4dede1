"""The decoding algorithms as pure steps, and the loop that runs them.

An `Engine` joins three things: a `Batch` of prompts, a `Search` from `search/`, and a
`LanguageModel`. The modules in `drivers/` build an engine for a sampler's direct calls.

Shapes use these letters: B prompts, R rows that the model sees (B times the beams or
samples of each prompt), T positions in the token buffer, and V tokens in the
vocabulary.
"""

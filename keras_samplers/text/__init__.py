"""Turns users' inputs into token ids, and token ids into text. It needs no Keras.

Reading a call's inputs:
    generate_inputs, score_inputs: what `generate` and `score` are given.
    pair_encoding: tokenizes a continuation in its place, for `score`.
    tokenize_methods: the methods `tokenize` and `detokenize`.
    chat_template: renders a conversation.
    prompt_batch: the prompts, as padded arrays.
    prompt_checks, lengths: whether prompts fit the model, and how far they may grow.
    model_facts: what all of these need to know about a model.

Tokenizers:
    tokenizer: the interface that every kind of tokenizer is adapted to.
    hugging_face/: a Hugging Face checkpoint's configs and tokenizer.
    special_tokens: tokens that start or end a text or a turn.
    byte_fallback: tokens that stand for one byte.
    token_bytes, vocabulary_cache: the bytes that each token adds to a text.

Generated text:
    stop_strings: an automaton that finds them inside the compiled loop.
    prompt_constraint: a constraint, bound to one prompt.
    incremental: detokenizes a stream.
"""

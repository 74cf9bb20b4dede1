"""All of a Hugging Face checkpoint except its weights. Each module uses those below.

checkpoint_tokenizer: our `Tokenizer` for a checkpoint, which builds its prompts.
checkpoint: the checkpoint's configs, chat template and tokenizer files.
named_tokens: finds `eos_token` and the like, with the defaults of a tokenizer's class.
fast_tokenizer: encodes and decodes as Transformers' `PreTrainedTokenizerFast` does.
tokenizer_json: runs `tokenizer.json` on any version of the `tokenizers` library.
repository: finds or downloads a file, from a folder or from the hub.
"""

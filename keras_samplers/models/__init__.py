"""`Generator`, and what it knows about models, tokenizers and files."""

"""Reads files of prompts (`prompt_file.py`), and writes answers (`output_file.py`)."""

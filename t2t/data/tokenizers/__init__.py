"""Tokenizers, which turn text into token ids and back. Start reading at `subword.py`."""

"""Tokenizers, which turn text into token ids and back. The paper's is in `subword.py`.

A token is an id, and its *piece* is the string that stands for it in the vocabulary.
"""

"""Translating real text: protected spans, tags, glossaries and document formats."""

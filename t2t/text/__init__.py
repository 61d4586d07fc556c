"""Recognizing the names of languages, and splitting sentences. Nothing here imports JAX."""

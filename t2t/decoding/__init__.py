"""Beam search and sampling, the KV cache, and the engine that batches and compiles them.

Start reading at `search.py`, and then at `decoder_step.py`, which fits the Transformer to a search.
"""

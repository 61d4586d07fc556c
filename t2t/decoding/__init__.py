"""Beam search and sampling, the KV cache, and the engine that batches and compiles them.

Start reading at `beam_search.py`.
"""

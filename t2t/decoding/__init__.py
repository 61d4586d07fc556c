"""Beam search, the cached model that it steps, and the engine that batches and compiles."""

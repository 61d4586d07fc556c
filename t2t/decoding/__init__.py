"""The searches, the cached model that they step, and the engine that batches and compiles."""

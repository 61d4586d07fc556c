"""Formulas for a model's parameter count, FLOPs, memory and time. Nothing here imports JAX."""

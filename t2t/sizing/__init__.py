"""A model's parameters, FLOPs, memory and time, in closed form. Nothing here imports JAX."""

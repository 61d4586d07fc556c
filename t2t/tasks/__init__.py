"""How the examples of a task are encoded, rendered and scored. No JAX."""

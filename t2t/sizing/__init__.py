"""What a model holds and costs, in closed form. No JAX."""

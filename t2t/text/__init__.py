"""Text as people write it: the names of languages, and sentence splitting. No JAX."""

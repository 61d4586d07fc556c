"""From files to batches: corpora -> tokenizer -> store -> plan -> batches. No JAX."""

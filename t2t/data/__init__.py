"""From files to batches: corpora -> tokenizer -> store -> sampler -> loader. No JAX."""

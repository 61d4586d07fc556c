"""From files to batches: corpora -> tokenizer -> token ids on disk -> sampler -> loader. No JAX."""

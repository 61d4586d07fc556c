"""From a corpus's files to batches of token ids. Nothing here imports JAX.

The stages, in order: `corpora` finds the files and `formats` reads them, `cleaning` judges each
pair, `splits` holds the result, `store` encodes it with one of the `tokenizers`, and `batches` cuts
the store into updates.
"""

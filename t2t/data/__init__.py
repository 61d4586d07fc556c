"""From a corpus's files to batches of token ids. Nothing here imports JAX.

In order: `corpora` finds the files, `formats` reads them, `cleaning` decides which pairs to drop,
`splits` holds the result, `store` encodes it with one of the `tokenizers`, and `batches` groups the
encoded pairs into batches.
"""

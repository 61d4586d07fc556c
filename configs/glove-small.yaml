# Multi30k on whole words, whose embeddings start from GloVe's 100 dimensions.
extends: multi30k
data:
  vocabulary: words
  vocab_size: 12000
model:
  d_model: 100
  d_ff: 400
  heads: 4
  embeddings: target # GloVe is English, so the source has a table of its own.
train:
  vectors: glove/glove.6B.100d*
  steps: 1200
  checkpoint_every: 400
  valid_every: 1200

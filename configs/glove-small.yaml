# Multi30k on whole words, whose embeddings start from GloVe's 100 dimensions.
data:
  source_lang: en
  target_lang: de
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test2016
  vocabulary: words
  vocab_size: 12000
  max_length: 48
model:
  encoder_layers: 3
  decoder_layers: 3
  d_model: 100
  d_ff: 400
  heads: 4
  norm: pre
  embeddings: target # GloVe is English, so the source has a table of its own.
train:
  vectors: glove/glove.6B.100d*
  steps: 1200
  batch_tokens: 2550
  batching: packed
  optimizer: muon
  warmup_steps: 100
  lr_scale: 1.2
  decay: linear
  decay_fraction: 0.7
  weight_decay: 0.2
  checkpoint_every: 400
  average_last: 1
  valid_every: 1200
decode:
  alpha: 1.4

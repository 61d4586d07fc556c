# `multi30k-best` with the ideas of ideas.yaml. Its perplexity is lower, but so is its BLEU.
extends: multi30k
data:
  train: multi30k/tok/train
  valid: multi30k/tok/val
  test: multi30k/tok/test2016
  vocab_size: 6000
model:
  decoder_layers: 3
  dropout: 0.17
train:
  steps: 6000
  r_drop: 3
  weight_decay: 0.15
  checkpoint_every: 600
  valid_every: 6000
decode:
  beam: 8
  alpha: 1.4
  tokenize: none

# Multi30k in an estimated hour on two cores. The text is tokenised and lower-case, as in the published results.
extends: multi30k
data:
  train: multi30k/tok/train
  valid: multi30k/tok/val
  test: multi30k/tok/test2016
model:
  encoder_layers: 4
  dropout: 0.2
train:
  steps: 6700
  checkpoint_every: 670
  valid_every: 3350
decode:
  beam: 8
  tokenize: none

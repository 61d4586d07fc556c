# The best model that two cores make of Multi30k. The text is tokenised and lower-case, as in the published results.
extends: multi30k
data:
  train: multi30k/tok/train
  valid: multi30k/tok/val
  test: multi30k/tok/test2016
model:
  encoder_layers: 4
  dropout: 0.13
train:
  steps: 3700
  r_drop: 3
  weight_decay: 0.15
  checkpoint_every: 370
  valid_every: 1850
decode:
  tokenize: none

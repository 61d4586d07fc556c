# The baseline of trials.yaml: paper.yaml's shape, with what won on Multi30k and no dropout.
extends: paper.yaml
name: kyoto-start
model: {norm: pre, dropout: 0.0}
train:
  steps: 1000
  batch_tokens: 1700
  batching: packed
  optimizer: muon
  warmup_steps: 50
  lr_scale: 0.8 # A peak of 0.01.
  decay: linear
  decay_fraction: 0.7
  weight_decay: 0.1
  clip_norm: 1.0
  average_last: 1
  checkpoint_every: 100000
  valid_every: 100000
decode: {alpha: 1.0}

# `big` with what won on Multi30k and Kyoto (see experiments/). It has NOT been run at this scale.
extends: base-modern
model:
  d_model: 1024
  d_ff: 2816
  heads: 16
  dropout: 0.3
train:
  steps: 300000
  lr_scale: 2.5 # A peak of 0.00125.
  checkpoint_every: 600

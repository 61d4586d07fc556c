# `base` with what won on Multi30k and Kyoto (see experiments/). It has NOT been run at this scale.
extends: base
model:
  d_ff: 1408 # With the gate, about as many weights as 2,048 units without one.
  norm: pre
  norm_kind: rms
  positions: rotary
  activation: swish
  gated: true
  output_bias: true
train:
  corpus_embeddings: true
  copying_attention: true
  batching: packed
  optimizer: muon
  lr_scale: 3.6 # A peak of 0.0025: Multi30k's, divided by the ratio of the widths.
  decay: linear
  decay_fraction: 0.7
  weight_decay: 0.1
  clip_norm: 1.0
  average_last: 1 # The rate falls to zero, which does what averaging would.

# The `multi30k` preset without the recipe of ideas.yaml. The earlier trials in README.md vary it.
data:
  source_lang: en
  target_lang: de
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test2016
  vocab_size: 6000
  max_length: 48
model:
  encoder_layers: 3
  decoder_layers: 3
  d_model: 128
  d_ff: 256
  heads: 4
  dropout: 0.1
  norm: pre
train:
  steps: 2050
  batch_tokens: 2550
  batching: packed
  optimizer: muon
  warmup_steps: 100
  lr_scale: 1.2
  decay: linear
  decay_fraction: 0.7
  weight_decay: 0.2
  checkpoint_every: 410
  average_last: 1 # The rate falls to zero, which does what averaging would.
  valid_every: 2050
decode:
  beam: 4
  alpha: 1.4 # More scores the same, but now and then repeats itself up to the length limit.

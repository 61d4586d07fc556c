# A synthetic English-German grammar: no download, and about two minutes on two cores.
data:
  source_lang: en
  target_lang: de
  train: synthetic:train
  valid: synthetic:valid
  test: synthetic:test
  vocab_size: 1000
  max_length: 48
model:
  encoder_layers: 2
  decoder_layers: 2
  d_model: 64
  d_ff: 128
  heads: 4
  dropout: 0.0
  norm: pre
train:
  steps: 2400
  batch_tokens: 700
  batching: packed
  warmup_steps: 150
  lr_scale: 0.6
  decay: linear
  decay_fraction: 0.6
  clip_norm: 1.0
  checkpoint_every: 800
  average_last: 1

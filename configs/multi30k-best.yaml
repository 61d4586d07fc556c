# Multi30k in about an hour on two cores. The text is tokenised and lower-case, as in the published results.
# In so long a run on so little text, the layers and initial weights of `multi30k` gain no BLEU.
data:
  source_lang: en
  target_lang: de
  train: multi30k/tok/train
  valid: multi30k/tok/val
  test: multi30k/tok/test2016
  vocab_size: 6000
  max_length: 48
model:
  encoder_layers: 4
  decoder_layers: 3
  d_model: 128
  d_ff: 256
  heads: 4
  dropout: 0.17
  norm: pre
train:
  steps: 6000
  batch_tokens: 2550
  batching: packed
  optimizer: muon
  warmup_steps: 100
  lr_scale: 1.2
  decay: linear
  decay_fraction: 0.7
  weight_decay: 0.15
  r_drop: 3
  checkpoint_every: 600
  average_last: 1 # The rate falls to zero, which does what averaging would.
  valid_every: 6000
decode:
  beam: 8
  alpha: 1.4
  tokenize: none

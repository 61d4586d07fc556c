# A parser of biomedical English, from CRAFT's 19,000 trees, in half an hour on two cores.
task: parsing
data:
  train: treebank/train.mrg.gz
  valid: treebank/dev.mrg
  test: treebank/test.mrg
  vocab_size: 4000
  max_length: 224
model:
  encoder_layers: 4
  decoder_layers: 2
  d_model: 128
  d_ff: 256
  heads: 4
  dropout: 0.15
  norm: pre
  next_word: true
train:
  steps: 6000
  batch_tokens: 2500
  optimizer: muon
  warmup_steps: 100
  lr_scale: 1.0
  decay: linear
  decay_fraction: 0.7
  weight_decay: 0.15
  checkpoint_every: 600
  average_last: 1
  valid_every: 6000
decode:
  beam: 4
  alpha: 0.3

# A small demonstration of images: 8,000 of MNIST's test digits train, and the other 2,000 test.
task: classification
media:
  kind: image
  height: 28
  width: 28
  colour: false
  patch: 7
data:
  train: mnist/train
  valid: held-out:500
  test: mnist/test
model:
  encoder_layers: 3
  decoder_layers: 1
  d_model: 96
  d_ff: 192
  heads: 3
  dropout: 0.2
  norm: pre
train:
  steps: 4000
  batch_tokens: 1024
  optimizer: muon
  warmup_steps: 100
  lr_scale: 0.6
  decay: linear
  weight_decay: 0.1
  checkpoint_every: 1000
  average_last: 1
  valid_every: 4000

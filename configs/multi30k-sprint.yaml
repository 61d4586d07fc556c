# The shortest whole command that reaches sacreBLEU 35 on Multi30k's validation set.
extends: multi30k
data:
  valid: null
  test: multi30k/val # As the test set it is translated once, and not twice.
  vocab_size: 7000
model:
  encoder_layers: 2
  d_model: 96
  d_ff: 144
  dropout: 0.0 # Under two epochs cannot overfit.
  embeddings: inputs # An output layer of its own learns sooner, and overfits sooner.
train:
  steps: 460
  batch_tokens: 1680
  warmup_steps: 10
  lr_scale: 0.65 # A peak of 0.021.
  embedding_lr_scale: 0.3
  beta1: 0.8
  weight_decay: 0.1
  checkpoint_every: 1000

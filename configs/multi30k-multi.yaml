# One model for English with German and with French, both ways, in an hour on two cores.
extends: multi30k
data:
  directions: [[en, de], [de, en], [en, fr], [fr, en]]
model:
  encoder_layers: 3
  decoder_layers: 3
  dropout: 0.1
train:
  steps: 5600
  warmup_steps: 200
  lr_scale: 1.5
  weight_decay: 0.1
  checkpoint_every: 700
  valid_every: 5600

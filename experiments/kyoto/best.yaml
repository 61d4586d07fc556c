# Muon with the paper's layers, for an hour on one core. It extrapolates from the trials in README.md.
extends: start.yaml
name: kyoto-best
data: {test: kyoto/test}
model: {encoder_layers: 2, decoder_layers: 2, d_model: 192}
train:
  steps: 3080
  batch_tokens: 2550
  warmup_steps: 150
  lr_scale: 1.2 # A peak of 0.007.
  checkpoint_every: 440

# Does the lead of modern.yaml over best.yaml last in a model of over ten million parameters?
config: best.yaml
set:
  data.test: null
  model.encoder_layers: 3
  model.decoder_layers: 3
  model.d_model: 320
  model.heads: 5
  train.steps: 1200
  train.warmup_steps: 100
  train.lr_scale: 0.9 # A peak of 0.005.
  train.checkpoint_every: 300
variations:
  before:
    set: {model.d_ff: 1280}
  modern:
    config: modern.yaml
    set: {model.d_ff: 856}

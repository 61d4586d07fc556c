# One idea at a time. Each has the steps that it makes in five minutes: see sweep_steps.py.
config: start.yaml
variations:
  baseline:
    seeds: [0, 1, 2]
  Muon:
    set: {train.optimizer: muon, train.steps: 537}
  gated feed-forward:
    set: {model.gated: true, model.activation: swish, model.d_ff: 176, train.steps: 576}
  6+1 layers:
    set: {model.encoder_layers: 6, model.decoder_layers: 1, train.steps: 664}
  twice the rate:
    set: {train.lr_scale: 0.74}
  flat rate, weights averaged:
    set: {train.decay_fraction: 0.001, train.checkpoint_every: 15, train.average_last: 8, train.valid_every: 645}
  2+2 layers of width 192:
    set: {model.encoder_layers: 2, model.decoder_layers: 2, model.d_model: 192, model.d_ff: 384, train.steps: 456}
  Muon, three times the rate:
    set: {train.optimizer: muon, train.lr_scale: 1.1, train.steps: 537}
  4,000 subwords:
    set: {data.vocab_size: 4000, train.steps: 667}
  half the batch:
    set: {train.batch_tokens: 850, train.steps: 1200}

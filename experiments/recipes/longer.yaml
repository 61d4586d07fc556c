# The `multi30k` preset's twenty minutes, in which overfitting begins to matter.
config: multi30k
set:
  data.test: null
  train: {optimizer: muon, batch_tokens: 2550, steps: 2050, warmup_steps: 100, lr_scale: 1.2, valid_every: 10000}
variations:
  Muon:
    set: {model.dropout: 0.12, train.weight_decay: 0.15}
  more dropout, less decay:
    set: {model.dropout: 0.22, train.weight_decay: 0.05}

# Twenty minutes, in which overfitting begins to matter.
config: before.yaml
set: {data.test: null, decode.alpha: 1.0}
variations:
  AdamW:
    config: adamw.yaml
  Muon:
  dropout 0.12, decay 0.15:
    set: {model.dropout: 0.12, train.weight_decay: 0.15}
  dropout 0.22, decay 0.05:
    set: {model.dropout: 0.22, train.weight_decay: 0.05}

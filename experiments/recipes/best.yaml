# With and without R-Drop, at equal time on two cores.
config: before.yaml
set:
  data: {train: multi30k/tok/train, valid: multi30k/tok/val, test: null}
  model: {encoder_layers: 4}
  train: {checkpoint_every: 600, valid_every: 6000}
  decode: {tokenize: none}
variations:
  short, without R-Drop:
    set: {train.r_drop: 0, train.steps: 6700, model.dropout: 0.2, train.weight_decay: 0.2}
  short, R-Drop:
    set: {train.r_drop: 3, train.steps: 3700, model.dropout: 0.13, train.weight_decay: 0.15}
  long, without R-Drop:
    set: {train.r_drop: 0, train.steps: 10900, model.dropout: 0.25, train.weight_decay: 0.17}
  long, R-Drop:
    set: {train.r_drop: 3, train.steps: 6000, model.dropout: 0.17, train.weight_decay: 0.15}

# `multi30k-best` with and without R-Drop, in the same time.
config: multi30k-best
set: {data.test: null}
variations:
  without R-Drop:
    set: {train.r_drop: 0, train.steps: 6700, train.valid_every: 3350, model.dropout: 0.2, train.weight_decay: 0.2}
  R-Drop:

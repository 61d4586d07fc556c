# An hour's steps on two cores, with and without R-Drop.
config: multi30k-best
set: {data.test: null, decode.beam: 4}
variations:
  without R-Drop:
  R-Drop:
    set: {train.r_drop: 3, train.steps: 3700, model.dropout: 0.13, train.weight_decay: 0.15}

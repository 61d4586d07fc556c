# What each idea of `multi30k-sprint` adds: every variation leaves one out, at about equal time.
config: multi30k-sprint
set: {data.valid: multi30k/val, data.test: null, train.steps: 300, decode.beam: 1}
seeds: [0, 1, 2]
variations:
  all:
  random embeddings:
    set: {train.corpus_embeddings: false, train.embedding_lr_scale: 0.5}
  random cross-attention:
    set: {train.copying_attention: false}
  sinusoids:
    set: {model.positions: sinusoidal}
  ReLU:
    set: {model.gated: false, model.activation: relu, model.d_ff: 216}
  layer norm:
    set: {model.norm_kind: layer}
  tied output layer:
    set: {model.embeddings: shared}
  one rate for all weights:
    set: {train.embedding_lr_scale: 1}
  whole softmax:
    set: {train.sampled_softmax: null, train.steps: 175}

# glove-small with GloVe's vectors and without, for the same steps.
config: glove-small
set: {data.test: null}
variations:
  random:
    set: {train.vectors: null}
  GloVe:
  GloVe, frozen:
    set: {train.freeze_embeddings: true}

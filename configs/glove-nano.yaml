# glove-small with GloVe's 50 dimensions.
extends: glove-small
model:
  d_model: 50
  d_ff: 200
  heads: 5
train:
  vectors: glove/glove.6B.50d*

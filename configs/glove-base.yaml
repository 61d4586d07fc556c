# glove-small with GloVe's 300 dimensions.
extends: glove-small
model:
  d_model: 300
  d_ff: 800
  heads: 6
train:
  vectors: glove/glove.6B.300d*

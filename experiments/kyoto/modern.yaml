# best.yaml with the ideas of ../recipes/ideas.yaml.
extends: best.yaml
name: kyoto-modern
model:
  d_ff: 344
  norm_kind: rms
  positions: rotary
  rotary_base: 100
  activation: swish
  gated: true
  output_bias: true
  embeddings: inputs
train:
  corpus_embeddings: true
  copying_attention: true
  sampled_softmax: 768
  embedding_lr_scale: 0.5

# best.yaml with the ideas of ../recipes/ideas.yaml, for no more time than that takes.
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
  steps: 3540
  warmup_steps: 100
  lr_scale: 1.1 # A peak of 0.008.
  checkpoint_every: 1180
  corpus_embeddings: true
  copying_attention: true
  sampled_softmax: 768
  embedding_lr_scale: 0.5

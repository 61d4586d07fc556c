# 29,000 image captions, English to German, in under 20 minutes on two cores.
data:
  source_lang: en
  target_lang: de
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test2016
  vocab_size: 8000
  max_length: 48
model:
  encoder_layers: 4
  decoder_layers: 2
  d_model: 128
  d_ff: 176 # With the gate, as many weights as 256 units without one.
  heads: 4
  dropout: 0.13
  norm: pre
  norm_kind: rms
  positions: rotary
  rotary_base: 100
  activation: swish
  gated: true
  output_bias: true
train:
  steps: 2600
  batch_tokens: 2550
  batching: packed
  corpus_embeddings: true
  copying_attention: true
  sampled_softmax: 768
  optimizer: muon
  warmup_steps: 100
  lr_scale: 1.2
  embedding_lr_scale: 0.4
  decay: linear
  decay_fraction: 0.7
  weight_decay: 0.3
  checkpoint_every: 650
  average_last: 1 # The rate falls to zero, which does what averaging would.
  valid_every: 2600
decode:
  beam: 4
  alpha: 1.2 # More scores the same, but now and then repeats itself up to the length limit.

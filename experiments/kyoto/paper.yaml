# The paper's recipe, scaled down to two cores: Wikipedia's Kyoto articles, Japanese to English.
extends: base
name: kyoto-paper
data:
  source_lang: ja
  target_lang: en
  train: {source: kyoto/train.ja.xz, target: kyoto/train.en.xz}
  valid: kyoto/valid
  test: null
  vocab_size: 8000
  max_length: 128
model:
  encoder_layers: 3
  decoder_layers: 3
  d_model: 128
  d_ff: 512
  heads: 4
train:
  steps: 3000
  batch_tokens: 2000
  warmup_steps: 1000
  lr_scale: 0.7 # A peak of 0.002.
  checkpoint_every: 600
  valid_every: 3000

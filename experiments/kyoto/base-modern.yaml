# base.yaml with the modern recipe.
extends: base-modern
name: kyoto-base-modern
data:
  source_lang: ja
  target_lang: en
  train: {source: kyoto/train.ja.xz, target: kyoto/train.en.xz}
  valid: kyoto/valid
  test: kyoto/test
train:
  steps: 5000
  warmup_steps: 2000
  lr_scale: 2.55 # The preset's peak of 0.0025.
  checkpoint_every: 1000

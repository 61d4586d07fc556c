# The paper's base model at full size, for an estimated four minutes on one H100.
extends: base
name: kyoto-base
data:
  source_lang: ja
  target_lang: en
  train: {source: kyoto/train.ja.xz, target: kyoto/train.en.xz}
  valid: kyoto/valid
  test: kyoto/test
train:
  steps: 5000
  warmup_steps: 2000
  lr_scale: 0.707 # The preset's peak of 0.0007.
  checkpoint_every: 250

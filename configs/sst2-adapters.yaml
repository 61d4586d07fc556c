# Sentiment of film reviews, by adapters in a frozen t5-small: four minutes on two cores.
# T5's own training included SST-2, with a task prefix. None is used here.
task: classification
data:
  train: sst2/train.tsv
  valid: sst2/dev.tsv
  max_length: 128
model:
  dropout: 0.0
  attention_dropout: 0.0
  activation_dropout: 0.0
adapt:
  method: adapters
  width: 16
train:
  init: google-t5/t5-small
  steps: 240
  batch_tokens: 750
  batching: packed
  warmup_steps: 16
  lr_scale: 0.18 # A peak of 0.002.
  decay: linear
  clip_norm: 1.0
  label_smoothing: 0.0
  checkpoint_every: 80
  valid_every: 240
  average_last: 1
  log_every: 20

# Fine-tuning whisper-tiny on the spoken digits, for about five minutes on two cores.
task: transcription
media:
  kind: audio
  language: en
data:
  train: spoken-digits/train
  test: spoken-digits/test
train:
  init: openai/whisper-tiny
  steps: 52
  batch_tokens: 3000 # Two recordings: each fills a window of 1,500 positions.
  warmup_steps: 5
  lr_scale: 0.002
  decay: linear
  label_smoothing: 0.0
  clip_norm: 1.0
  checkpoint_every: 52
  average_last: 1
  log_every: 10
decode:
  beam: 1

# A small demonstration of speech: six speakers say the ten digits. Minutes on two cores.
task: transcription
media:
  kind: audio
  sample_rate: 8000
  mel_bins: 40
  frequency_mask: 7
  time_mask: 0.15
data:
  train: spoken-digits/train
  valid: held-out:200
  test: spoken-digits/test
  vocabulary: words
  vocab_size: 300
  max_length: 100 # Four seconds.
model:
  encoder_layers: 3
  decoder_layers: 1
  d_model: 96
  d_ff: 192
  heads: 3
  dropout: 0.1
  norm: pre
train:
  steps: 1500
  batch_tokens: 400
  batching: packed
  optimizer: muon
  warmup_steps: 100
  lr_scale: 0.4
  decay: linear
  weight_decay: 0.1
  checkpoint_every: 500
  average_last: 1
  valid_every: 1500
decode:
  beam: 2

# Where the trials start: a small pre-norm model with AdamW, on tokenised Multi30k.
data:
  source_lang: en
  target_lang: de
  train: multi30k/tok/train
  valid: multi30k/tok/val
  vocab_size: 6000
  max_length: 48
model: {encoder_layers: 3, decoder_layers: 3, d_model: 128, d_ff: 256, heads: 4, dropout: 0.1, norm: pre}
train:
  steps: 645
  batch_tokens: 1700
  batching: packed
  warmup_steps: 100
  lr_scale: 0.37
  decay: linear
  decay_fraction: 0.7
  weight_decay: 0.05
  average_last: 1
decode: {alpha: 1.0, tokenize: none, extra_length: 20}

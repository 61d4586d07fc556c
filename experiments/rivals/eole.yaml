# Eole's settings for Multi30k, in its own format. README.md says what else was tried.
src_vocab: vocabulary.txt
share_vocab: true
seed: 1
report_every: 100
valid_metrics: [BLEU]
transforms: [sentencepiece]
transforms_configs:
  sentencepiece: {src_subword_model: subwords.model, tgt_subword_model: subwords.model}
model:
  architecture: transformer
  layers: 2
  hidden_size: 128
  transformer_ff: 256
  heads: 4
  share_embeddings: true
  share_decoder_embeddings: false
  embeddings: {word_vec_size: 128, position_encoding_type: Rotary, normalize: true}
  position_encoding_type: Rotary
  rope_config: {rotary_interleave: false, rotary_theta: 100}
training:
  model_path: model
  compute_dtype: fp32
  self_attn_backend: pytorch
  param_init_method: normal
  param_init: 0.088 # d_model^-0.5
  num_workers: 0
  bucket_size: 29000
  batch_type: tokens
  batch_size: 1000
  valid_batch_size: 2000
  normalization: tokens
  optim: adamw
  adam_beta2: 0.98
  weight_decay: 0.1
  max_grad_norm: 1
  learning_rate: 0.0055
  decay_method: cosine
  warmup_steps: 200
  train_steps: 1800
  dropout: [0.0]
  attention_dropout: [0.0]
  label_smoothing: 0.1
  log_attention_entropy: false
inference: {beam_size: 4, length_penalty: avg, max_length: 70}

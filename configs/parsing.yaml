# The paper's parser (section 6.3), for those who hold the Penn Treebank. It has not been trained here.
# Put the sections of its parsed/mrg/wsj into wsj/, here or in T2T_DATA.
# The paper does not give its steps, batch, rate or dropout, so those are guesses.
task: parsing
data:
  train: ["wsj/0[2-9]", "wsj/1[0-9]", "wsj/2[01]"]
  valid: wsj/22
  test: wsj/23
  vocab_size: 16000
  max_length: 512
model:
  encoder_layers: 4
  decoder_layers: 4
  d_model: 1024
  d_ff: 4096
  heads: 16
  dropout: 0.3
  attention_dropout: 0.2
train:
  steps: 60000
  batch_tokens: 8000
  warmup_steps: 8000
  lr_scale: 0.5
decode:
  beam: 21
  alpha: 0.3
  extra_length: 300

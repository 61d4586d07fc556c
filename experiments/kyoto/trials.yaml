# One change at a time, each with the steps that it makes in the baseline's time.
# Run it with --plugin experiments/kyoto/schedule_free.py.
config: start.yaml
set: {decode.beam: 1}
variations:
  baseline:
  AdamW:
    set: {train.optimizer: adam, train.steps: 1130, train.lr_scale: 0.45, train.warmup_steps: 100}
  Schedule-Free AdamW:
    plugin: schedule_free.py
    set: {train.optimizer: adam, train.steps: 1130, train.lr_scale: 0.45, train.warmup_steps: 100, train.weight_decay: 0.08}
  half the rate:
    set: {train.lr_scale: 0.4}
  1.75 times the rate:
    set: {train.lr_scale: 1.4}
  half the batch:
    set: {train.batch_tokens: 850, train.steps: 1645, train.warmup_steps: 100}
  twice the batch:
    set: {train.batch_tokens: 3400, train.steps: 540}
  2+2 layers:
    set: {model.encoder_layers: 2, model.decoder_layers: 2, train.steps: 1270}
  2+2 layers of width 192:
    set: {model.encoder_layers: 2, model.decoder_layers: 2, model.d_model: 192, train.steps: 800}
  2+2 layers of width 64:
    set: {model.encoder_layers: 2, model.decoder_layers: 2, model.d_model: 64, model.d_ff: 128, train.steps: 2200, train.lr_scale: 1.13}
  16,000 subwords:
    set: {data.vocab_size: 16000, train.batch_tokens: 1450, train.steps: 780}

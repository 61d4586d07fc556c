# `multi30k` for a run of a few minutes, which is too short to overfit. race.py sets the steps.
extends: ../recipes/before.yaml
data: {valid: null, test: multi30k/val} # It is then translated once, as in Eole, and not twice.
model: {encoder_layers: 2, decoder_layers: 2, dropout: 0.0}
train: {batch_tokens: 1680, warmup_steps: 50, lr_scale: 0.8, weight_decay: 0.1}
decode: {alpha: 1.0}

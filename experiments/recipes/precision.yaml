# Whether bf16 learns as fp32 does, with the paper's post-norm and Adam.
# Run it with XLA_FLAGS=--xla_allow_excess_precision=false, or a CPU skips some of bf16's rounding.
config: adamw.yaml
set:
  model.norm: post
  data.test: null
  train.steps: 1500
  train.warmup_steps: 300
  train.weight_decay: 0
  train.checkpoint_every: 250
  train.devices: 1
variations:
  fp32:
    set: {train.precision: fp32}
  bf16:
    set: {train.precision: bf16}

# before.yaml's model and time with AdamW, which is faster by the step.
extends: before.yaml
model: {dropout: 0.12}
train: {optimizer: adam, steps: 2800, batch_tokens: 1950, warmup_steps: 150, lr_scale: 0.45, weight_decay: 0.05}
decode: {alpha: 1.0}

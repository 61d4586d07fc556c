# What each kind of attention costs on Multi30k, for the same updates.
# A sentence has about 16 tokens, so the window is made narrow enough to matter.
config: ../recipes/start.yaml
set: {train.optimizer: muon, train.lr_scale: 1.1, train.steps: 537, model.window: 2, model.global_tokens: 2}
variations:
  full:
  local:
    set: {model.attention: local}
  sparse:
    set: {model.attention: sparse}
  linear:
    set: {model.attention: linear}

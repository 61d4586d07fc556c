# Rotary positions against the paper's sinusoids:
#   t2t sweep examples/rotary_sweep.yaml --plugin examples/rotary.py
config: demo # For real text, write multi30k, and remove the steps from the next line.
set: {model.positions: sinusoidal, train.steps: 800}
variations:
  sinusoids:
  rotary:
    plugin: rotary.py
    grid: {plugin.base: [100, 10000]}

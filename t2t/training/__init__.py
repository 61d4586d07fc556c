"""Training (the paper's section 5). `run.py` tells a whole run, and `step.py` one update."""

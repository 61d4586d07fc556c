"""Training (the paper's section 5). `run.py` carries out a whole run, and `step.py` one update."""

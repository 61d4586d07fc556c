"""The paper's section 5. Start reading at `step.py`."""

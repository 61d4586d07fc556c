"""What is stored: the run folder, its checkpoints, and the model folder.

`run_folder.py` and `model_folder.py` import no JAX. `store.py` reads and writes with Orbax.
"""

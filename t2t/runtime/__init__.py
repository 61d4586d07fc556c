"""Files, Cloud Storage, the cache, the terminal and the machine. Nothing here imports JAX.

`scripts/setup_venv.py` imports this package on a bare Python 3.8, so this file imports nothing.
"""

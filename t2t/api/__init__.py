"""The public functions that train, evaluate and convert models, and that the commands call.

Each function checks its arguments before it imports JAX, so that a mistake is reported at once.
`t2t/__init__.py` says where the other public names are.
"""

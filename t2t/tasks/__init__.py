"""What each task reads, writes and scores. Start at `task.py`. Nothing here imports JAX."""

"""What is stored: the run folder, its corpus, its checkpoints and its log, and the model folder.

`migrate.py` alone knows the layouts of earlier releases.
"""

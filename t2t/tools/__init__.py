"""What the commands do besides training and translating: choosing settings, pruning, converting."""

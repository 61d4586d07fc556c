"""Scoring a model on a corpus, for validation and for `t2t eval`."""

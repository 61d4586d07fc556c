"""Constituency parsing (section 6.3): treebanks, trees as sequences, and bracket F1."""

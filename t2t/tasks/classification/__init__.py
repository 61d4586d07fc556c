"""Classification: labels as targets of one token, with accuracy and F1."""

"""What later models, such as T5, have and the paper lacks."""

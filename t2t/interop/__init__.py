"""Other tools' models, in and out. Only here does the code know T5 from Marian."""

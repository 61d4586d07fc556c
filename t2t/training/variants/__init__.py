"""Ways to train that the paper lacks: fine-tuning, a teacher, Muon and plug-ins."""

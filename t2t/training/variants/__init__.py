"""Ways to train that the paper lacks: fine-tuning, distillation, R-Drop, Muon and others."""

"""Tools around training: choosing settings, sizing, sweeps, reports, pruning and diagnosis."""

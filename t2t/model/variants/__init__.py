"""Layers that the paper lacks: those of later models such as T5, and those of other tasks."""

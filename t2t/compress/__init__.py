"""Transforms that rewrite a model's weights."""

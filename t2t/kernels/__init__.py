"""Fast paths, as plain functions. Each has a test against the plain path."""

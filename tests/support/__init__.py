"""Oracles and stand-ins that the tests use, and that the experiments borrow."""

"""Regressions whose outputs are cut off at limits."""

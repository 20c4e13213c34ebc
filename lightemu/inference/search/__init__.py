"""Searches over polynomials."""

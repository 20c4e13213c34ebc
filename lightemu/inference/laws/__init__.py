"""Predictive laws, and the ways to mix, blend and transform them."""

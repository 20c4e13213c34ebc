"""Correlation between runs."""

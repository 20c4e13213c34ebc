"""Joint predictive distributions, as a few kinds of node."""

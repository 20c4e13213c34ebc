"""Gaussian processes: the solver, the evidence, and the posterior of a kernel's parameters."""

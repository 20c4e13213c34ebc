"""Gaussian processes: kernels, their evidence and posterior, and the laws that they predict by."""

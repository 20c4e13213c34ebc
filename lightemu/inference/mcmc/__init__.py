"""Samplers that know nothing of any one model, the driver of their chains, and its diagnostics."""

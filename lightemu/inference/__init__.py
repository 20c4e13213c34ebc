"""The maths on plain arrays, and the PyMC steps that wrap it."""

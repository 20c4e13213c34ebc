"""Sequential Monte Carlo on plain arrays, for densities that are far cheaper a point in batches."""

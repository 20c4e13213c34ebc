"""Effects, Sobol indices and uncertainty analysis, each with the uncertainty of the emulator."""

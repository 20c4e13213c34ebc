"""The emulators that are Gaussian processes."""

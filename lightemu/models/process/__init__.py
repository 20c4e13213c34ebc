"""What the Gaussian-process emulators share."""

"""From observations back to inputs: history matching and calibration."""

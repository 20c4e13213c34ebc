"""The emulator of censored outputs."""

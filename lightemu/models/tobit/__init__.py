"""The Tobit emulator."""

"""The emulators, their predictions, and their files."""

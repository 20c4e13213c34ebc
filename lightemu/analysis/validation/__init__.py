"""Whether an emulator can be trusted."""

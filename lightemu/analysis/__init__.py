"""What is done with a fitted emulator."""

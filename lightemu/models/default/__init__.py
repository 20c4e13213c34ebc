"""The emulator of `lightemu.fit`."""

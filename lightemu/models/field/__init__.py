"""The emulator of fields on a grid."""

"""The matrix-normal inverse-Wishart regression that every emulator starts from."""

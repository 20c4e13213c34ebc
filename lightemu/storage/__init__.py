"""Writing files safely, and the file format of a fit."""

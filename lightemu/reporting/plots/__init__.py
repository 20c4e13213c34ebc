"""One file for each family of pictures. `lightemu.reporting.plotting` chooses among them."""

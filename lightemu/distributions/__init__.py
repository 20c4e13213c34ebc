"""The distribution of each predicted value on its own."""

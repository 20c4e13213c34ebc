"""Searches over a polynomial's terms, and the average that follows from one."""

"""Linear algebra, compiled loops, blocks and parallel tasks."""

"""Large jobs, cut into pieces that bound their memory."""

from collections.abc import Iterator

BLOCK_VALUES = 1_000_000  # the size of the largest temporary array in work done block by block


def blocks(count: int, width: int, values: int | None = None) -> Iterator[slice]:
    """Slices of `count` rows, each of `width` values, that fit the budget. Always at least one."""
    size = max(1, (values or BLOCK_VALUES) // max(1, width))
    return (slice(start, min(start + size, count)) for start in range(0, max(1, count), size))

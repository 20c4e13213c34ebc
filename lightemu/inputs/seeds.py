"""Seeds, as every public function takes them."""

import numpy as np

from lightemu.errors import InputError

type Seed = int | np.random.Generator | None


def as_generator(seed: Seed) -> np.random.Generator:
    """A generator is used as it is, and so moves on."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"The seed is {seed!r}; give a whole number, 0 or more, or a Generator.") from None

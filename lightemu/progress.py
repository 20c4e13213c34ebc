"""Progress bars that appear only when work turns out long and someone is watching."""

import sys
from collections.abc import Iterable
from typing import Any

PATIENCE_SECONDS = 2.0


def progress_bar(label: str, items: Iterable[Any] | None = None, total: int | None = None) -> Any:
    """Iterate over the bar, or use it in `with` and call its `update`."""
    from tqdm import tqdm

    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(items, desc=label, total=total, delay=PATIENCE_SECONDS, leave=False, disable=not watched)

"""Independent tasks go through joblib, so `joblib.parallel_config` decides where they run."""

from collections.abc import Callable, Sequence
from typing import Any

from lightemu.progress import progress_bar


def run_tasks(
    work: Callable[..., Any], tasks: Sequence[tuple[Any, ...]], label: str = "Working"
) -> list[Any]:
    """`work(*task)` for each task, in order. With no configuration they run here, one by one."""
    from joblib import Parallel, delayed

    with progress_bar(label, total=len(tasks)) as bar:

        def handed_out() -> Any:
            for task in tasks:
                yield delayed(work)(*task)
                bar.update()

        return Parallel()(handed_out())

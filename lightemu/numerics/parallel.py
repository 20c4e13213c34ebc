"""Independent tasks go through joblib, so `joblib.parallel_config` decides where they run."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched
from typing import Any

from lightemu.progress import progress_bar

TASKS_PER_WORKER = 4  # in each wave of `in_waves`


def _workers() -> int:
    """Whoever has configured joblib has imported it, and importing it takes longer than many a fit."""
    joblib = sys.modules.get("joblib")
    return joblib.effective_n_jobs(None) if joblib else 1


def _job(work: Callable[..., Any], task: tuple[Any, ...]) -> Any:
    """The multiprocessing backend has only `pickle`, which cannot carry a function defined in another."""
    from joblib import delayed, wrap_non_picklable_objects

    return delayed(wrap_non_picklable_objects(partial(work, *task), keep_wrapper=False))()


def run_tasks(
    work: Callable[..., Any], tasks: Sequence[tuple[Any, ...]], label: str = "Working"
) -> list[Any]:
    """`work(*task)` for each task, in order. With no configuration they run here, one by one."""
    if _workers() == 1:
        return [work(*task) for task in progress_bar(label, tasks)]
    from joblib import Parallel

    with progress_bar(label, total=len(tasks)) as bar:

        def handed_out() -> Any:
            for task in tasks:
                yield _job(work, task)
                bar.update()

        return Parallel()(handed_out())


def as_finished(work: Callable[..., Any], tasks: Sequence[tuple[Any, ...]], label: str) -> Iterator[Any]:
    """Each result as soon as it is ready, in any order."""
    from joblib import Parallel

    try:
        parallel = Parallel(return_as="generator_unordered", batch_size=1)
    except ValueError:  # The multiprocessing backend hands results back only all together.
        results = in_waves(work, tasks)
    else:
        results = parallel(_job(work, task) for task in tasks)
    yield from progress_bar(label, results, total=len(tasks))


def in_waves(work: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]) -> Iterator[Any]:
    """Results in order. Only a few for each worker are held at once, however slowly they are used."""
    if len(tasks) == 1 or (workers := _workers()) == 1:
        yield from (work(*task) for task in tasks)
        return
    from joblib import Parallel

    size = TASKS_PER_WORKER * workers
    for wave in batched(tasks, size):  # It sees a list that is cleared on the way.
        yield from Parallel()(_job(work, task) for task in wave)

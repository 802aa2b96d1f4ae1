"""Running independent jobs through joblib, with a progress bar."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

from ebformula.errors import InputError
from ebformula.numerics.threads import one_blas_thread

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


def run_jobs(
    work: Callable[[Job], Outcome],
    jobs: Sequence[Job],
    *,
    n_jobs: int | None,
    heavy: bool,
    progress: bool | None,
    label: str,
) -> Iterator[Outcome]:
    """Yield `work(job)` for each job, in order.

    With `n_jobs=None`, an enclosing `joblib.parallel_config` decides; if it names no count, `heavy`
    work uses every core. Threads are preferred: they start at once, and numpy releases the GIL.
    """
    import joblib

    if n_jobs is not None and (not hasattr(n_jobs, "__index__") or n_jobs == 0):
        raise InputError(f"n_jobs must be None, a count, or -1 for all cores; got {n_jobs!r}.")
    # Read here, because joblib forgets the configured count once threads are preferred.
    configured = joblib.parallel.get_active_backend(prefer=None, require=None)[1]
    backend = joblib.parallel.get_active_backend(prefer="threads")[0]
    n_jobs = configured if n_jobs is None else n_jobs
    if n_jobs is None and heavy and len(jobs) > 1:
        n_jobs = -1
    if progress is None:
        progress = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if n_jobs not in (None, 1) and "sklearn" in sys.modules:
        from sklearn import get_config

        work = partial(_configured, get_config(), work)
    with ExitStack() as stack:
        outcomes: Iterable[Outcome] = map(work, jobs)
        if n_jobs not in (None, 1):
            # Workers that each started threads of their own would fight for the cores.
            stack.enter_context(one_blas_thread())
        if not isinstance(backend, joblib.parallel.ThreadingBackend):
            return_as = "generator" if backend.supports_return_generator else "list"
            outcomes = joblib.Parallel(n_jobs, return_as=return_as)(map(joblib.delayed(work), jobs))
        elif (workers := backend.effective_n_jobs(n_jobs)) > 1:
            # joblib's own threads are polled every 10 ms, which is much of a small bootstrap.
            pool = ThreadPoolExecutor(workers)
            stack.callback(pool.shutdown, cancel_futures=True)
            outcomes = pool.map(work, jobs)
        if progress:
            from tqdm.auto import tqdm

            outcomes = tqdm(outcomes, total=len(jobs), desc=label, delay=1.5, leave=False)
        yield from outcomes


def _configured(settings: dict[str, Any], work: Callable[[Job], Outcome], job: Job) -> Outcome:
    """scikit-learn keeps its settings for each thread, so a worker must be handed the caller's."""
    from sklearn import config_context

    with config_context(**settings):
        return work(job)

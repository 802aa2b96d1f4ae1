"""Running independent jobs through joblib, with a progress bar."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import TypeVar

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

    With `n_jobs=None`, an enclosing `joblib.parallel_config` decides; without one, `heavy` work
    uses every core. Threads are preferred: they start at once, and numpy releases the GIL.
    """
    import joblib

    if n_jobs is not None and (not hasattr(n_jobs, "__index__") or n_jobs == 0):
        raise InputError(f"n_jobs must be None, a count, or -1 for all cores; got {n_jobs!r}.")
    if n_jobs is None and heavy and len(jobs) > 1 and joblib.effective_n_jobs(None) == 1:
        n_jobs = -1
    if progress is None:
        progress = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    pool = joblib.Parallel(n_jobs=n_jobs, prefer="threads", return_as="generator")
    # Workers that each started threads of their own would fight for the cores.
    with nullcontext() if n_jobs in (None, 1) else one_blas_thread():
        outcomes = pool(joblib.delayed(work)(job) for job in jobs)
        if progress:
            from tqdm.auto import tqdm

            outcomes = tqdm(outcomes, total=len(jobs), desc=label, delay=1.5, leave=False)
        yield from outcomes

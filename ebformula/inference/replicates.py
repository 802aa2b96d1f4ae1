"""Seeded replicates, run in chunks of bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ebformula.errors import EBFormulaError, check_count, warn
from ebformula.numerics.arrays import Array, keep_freed_memory
from ebformula.numerics.columns import MAX_DENSE_COLUMNS
from ebformula.numerics.draws import Draws, streams
from ebformula.numerics.parallel import Outcome, run_jobs
from ebformula.sample import Sample

CHUNK_CELLS = 2**19
FULL_REPS = 200
_HEAVY_CELLS = 1_000_000
_NARROW = 10  # columns, beyond which their cross-products set the cost of a refit


class Noise:
    """The streams of some replicates. Each has its own, so chunking changes nothing."""

    def __init__(self, seed: int, replicates: range) -> None:
        self.streams = streams(seed, replicates)

    def on(self, sample: Sample) -> Draws:
        """Draws for these units."""
        return Draws(self.streams, sample.order, sample.place)


# Maps the noise of R replicates to an (R, k) array.
Task = Callable[[Noise], Array]


@dataclass(frozen=True)
class Replication:
    """How many replicates to run, and how."""

    reps: int
    seed: int = 0
    n_jobs: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        check_count("reps", self.reps, 2)
        check_count("seed", self.seed, 0)

    def collect(self, task: Task, sample: Sample, label: str) -> Array:
        """The task's few numbers for each replicate, NaN where it failed."""
        chunks = list(self._run(partial(_attempt, task, self.seed), sample, 0, label))
        width = max(chunk.shape[1] for chunk in chunks)
        values = np.concatenate([np.broadcast_to(x, (len(x), width)) for x in chunks])
        self._report(int(np.isnan(values[:, 0]).sum()), task)
        return values

    def average(self, task: Task, sample: Sample, rows: int, label: str) -> tuple[Array, int]:
        """The mean over the replicates that succeeded, and the count of those that did not."""
        total, failed = np.zeros(1), 0
        for part, lost in self._run(partial(_total, task, self.seed), sample, rows, label):
            total, failed = total + part, failed + lost
        self._report(failed, task)
        return total / (self.reps - failed), failed

    def _run(
        self, work: Callable[[range], Outcome], sample: Sample, rows: int, label: str
    ) -> Iterator[Outcome]:
        # Beside the responses, each replicate holds a few matrices of the design's order.
        p = sample.X.shape[1]
        width = max(sample.n, rows) + 16 * p + min(p, MAX_DENSE_COLUMNS) ** 2 // 2 + 100
        # Several chunks even where one would fit, so that a slow method's progress shows.
        size = int(np.clip(CHUNK_CELLS // width, 1, max(self.reps // 4, 50)))
        chunks = [range(k, min(k + size, self.reps)) for k in range(0, self.reps, size)]
        keep_freed_memory()
        heavy = width * self.reps > _HEAVY_CELLS
        return run_jobs(
            work, chunks, n_jobs=self.n_jobs, heavy=heavy, progress=self.progress, label=label
        )

    def _report(self, failed: int, task: Task) -> None:
        if failed > self.reps - 2:
            try:
                task(Noise(self.seed, range(self.reps)[:2]))
            except Exception as error:
                raise EBFormulaError(f"{failed} of {self.reps} refits failed: {error}") from error
            raise EBFormulaError(f"{failed} of {self.reps} refits gave no finite estimates.")
        if failed:
            warn(f"{failed} of {self.reps} refits failed. The result rests on the others.")


def default_reps(sample: Sample, rows: int = 0, refit_cost: float = 1.0) -> int:
    """200, and fewer for a large design: the tuning, which is all they measure, averages out."""
    n, p = max(sample.n, rows), min(sample.X.shape[1], sample.X.size // sample.n)
    cost = n * max(p / _NARROW, 1) ** 2 * refit_cost
    # Among many coefficients, so many keep the Monte Carlo error well under the sampling error.
    return int(np.clip(FULL_REPS * 1000 // cost, np.clip(20 * p / n / refit_cost, 4, 8), FULL_REPS))


def _attempt(task: Task, seed: int, replicates: range) -> Array:
    """The task's rows, with NaN throughout those of replicates that raise or are not finite."""
    try:
        values = task(Noise(seed, replicates))
    except Exception:
        if len(replicates) == 1:
            return np.full((1, 1), np.nan)
        alone = [_attempt(task, seed, range(k, k + 1)) for k in replicates]
        return np.concatenate(np.broadcast_arrays(*alone))
    values[~np.isfinite(values.sum(axis=1))] = np.nan
    return values


def _total(task: Task, seed: int, replicates: range) -> tuple[Array, int]:
    values = _attempt(task, seed, replicates)
    failed = np.isnan(values[:, 0])
    return (values[~failed] if failed.any() else values).sum(axis=0), int(failed.sum())

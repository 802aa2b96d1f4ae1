"""Small helpers that the whole learner uses."""

from collections.abc import Iterator

import numpy as np

from ebformula.numerics.arrays import Array

TINY = 1e-12
_CHUNK_ROWS = 8192


def chunks(n: int) -> Iterator[slice]:
    """Cover n rows with slices short enough that a basis for one fits in memory."""
    return (slice(start, start + _CHUNK_ROWS) for start in range(0, n, _CHUNK_ROWS))


def largest(scores: Array, count: int) -> list[int]:
    """Return the flat positions of the highest finite scores, best first."""
    flat = scores.ravel()
    finite = np.flatnonzero(np.isfinite(flat))
    return [int(i) for i in finite[np.argsort(-flat[finite], kind="stable")[:count]]]

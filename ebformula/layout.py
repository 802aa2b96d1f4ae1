"""Every input row, and the path that it takes: into the fit, through prediction, or past both."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ebformula.error_models.base import ErrorModel
from ebformula.numerics.arrays import Array, Indices, Mask
from ebformula.sample import Sample
from ebformula.transforms import Transform


class Status(IntEnum):
    """What became of a row."""

    SHRUNK = 0
    NOT_SAMPLED = 1
    EXACT = 2
    NO_COVARIATES = 3

    @property
    def label(self) -> str:
        """The text in the `status` column."""
        return self.name.lower().replace("_", " ")


@dataclass(frozen=True, eq=False)
class Observations:
    """The direct estimates of N rows, as reported and as fitted. Missing values are NaN."""

    direct: Array
    se: Array
    z: Array  # NaN unless the row is sampled or exact
    variance: Array  # likewise; 0 for an exact row
    transform: Transform | None
    errors: ErrorModel

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of the true values, on the scale that is reported."""
        return self.errors.bounds if self.transform is None else self.transform.bounds

    @property
    def is_certain(self) -> Mask:
        """The rows whose direct estimate is the truth: exact ones, and whole populations."""
        counts = self.errors.counts
        return (self.variance == 0) | (False if counts is None else counts.seen == 1)


@dataclass(frozen=True, eq=False)
class Subset:
    """Rows that take one path: all sampled, or none."""

    positions: slice | Indices
    sample: Sample
    offset: Array


@dataclass(frozen=True, eq=False)
class Layout:
    """N rows. Those in no subset keep their direct estimates."""

    observations: Observations
    status: Indices
    subsets: tuple[Subset, ...]

    def unshrunk_rows(self) -> Indices:
        """The rows that have a direct estimate, and keep it."""
        rows = np.flatnonzero(self.status >= Status.EXACT)
        return rows[~np.isnan(self.observations.z[rows])]

    @property
    def is_whole(self) -> bool:
        """Whether the first subset has every row."""
        return bool(self.subsets) and isinstance(self.subsets[0].positions, slice)

    def fill(self, default: Array | float, values: list[Array]) -> Array:
        """Put each subset's (B, n) values in their rows, and the default in the others: (B, N)."""
        filled = np.empty((max(map(len, values), default=1), len(self.status)))
        if not self.is_whole:
            filled[:] = default
        for subset, value in zip(self.subsets, values, strict=True):
            filled[:, subset.positions] = value
        return filled

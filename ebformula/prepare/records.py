"""The rows of a regression, whether they come from microdata or from another package's fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from ebformula.numerics.arrays import Array, Indices, Mask, Matrix


@dataclass(frozen=True, eq=False)
class Grouping:
    """A factor: the units, the clusters, or one that is absorbed."""

    name: str
    codes: Indices
    levels: pd.Index

    @classmethod
    def crossing(cls, parts: Sequence["Grouping"]) -> "Grouping":
        """The combinations of levels that occur."""
        if len(parts) == 1:
            return parts[0]
        codes = parts[0].codes
        for part in parts[1:]:
            keys = codes.astype(np.int64) * len(part) + part.codes
            codes = pd.factorize(keys, sort=True)[0]
        example = np.empty(codes.max() + 1, dtype=int)
        example[codes] = np.arange(len(codes))
        names = [part.name for part in parts]
        labels = [part.levels[part.codes[example]] for part in parts]
        return cls(":".join(names), codes, pd.MultiIndex.from_arrays(labels, names=names))

    def __len__(self) -> int:
        return len(self.levels)

    def sums(self, values: Array | None = None) -> Array:
        """Each level's total, or its count of rows."""
        return np.bincount(self.codes, values, len(self)).astype(float)

    def take(self, rows: slice | Indices | Mask) -> "Grouping":
        """Some rows, with every level kept."""
        return Grouping(self.name, self.codes[rows], self.levels)

    def used(self) -> "Grouping":
        """The same rows, without the levels that have none."""
        present = self.sums() > 0
        if present.all():
            return self
        return Grouping(self.name, (np.cumsum(present) - 1)[self.codes], self.levels[present])

    def dummies(self, values: Array | None = None) -> Matrix:
        """The sparse (rows, levels) matrix that has `values`, or 1, at each row's level."""
        return all_dummies([self], values)

    def table(self, other: "Grouping", values: Array) -> Matrix:
        """The sparse totals of `values`, by this factor's levels and another's."""
        shape = len(self), len(other)
        if shape[0] * shape[1] > len(values):
            return sparse.csr_array((values, (self.codes, other.codes)), shape)
        cells = np.bincount(self.codes * shape[1] + other.codes, values, shape[0] * shape[1])
        return sparse.csr_array(cells.reshape(shape))

    def parents(self, other: "Grouping") -> Indices:
        """For each level, the level of `other` in one of its rows."""
        parent = np.zeros(len(self), dtype=int)
        parent[self.codes] = other.codes
        return parent

    def is_nested_in(self, other: "Grouping") -> bool:
        """Whether each level lies within one level of `other`."""
        return bool(np.all(self.parents(other)[self.codes] == other.codes))


@dataclass(frozen=True, eq=False)
class Records:
    """y = the unit's effect + the other factors' effects + Xβ + error. Every level has a row."""

    y: Array
    unit: Grouping
    X: Array
    names: list[str]  # of X's columns
    factors: list[Grouping]
    weights: Array  # positive


def all_dummies(factors: Sequence[Grouping], values: Array | None = None) -> Matrix:
    """The factors' dummies side by side, with each row multiplied by its value."""
    n, m = len(factors[0].codes), len(factors)
    starts = np.cumsum([0, *map(len, factors)])
    # Narrow indices make every sparse product faster, and scipy widens them where it must.
    columns = np.empty((n, m), dtype=np.int32 if n * m < 2**31 else np.int64)
    for k, factor in enumerate(factors):
        columns[:, k] = factor.codes + starts[k]
    entries = np.ones(n * m) if values is None else np.repeat(values, m)
    pointers = np.arange(0, n * m + 1, m, dtype=columns.dtype)
    return sparse.csr_array((entries, columns.ravel(), pointers), (n, int(starts[-1])))


def dense(matrix: Matrix) -> Array:
    """A matrix as an array, whether or not it is sparse."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def row_products(left: Matrix, right: Matrix) -> Array:
    """The diagonal of left·right′, for a sparse `left`."""
    return np.asarray(left.multiply(right).sum(axis=1)).ravel()

"""Choosing coordinates for a design matrix: a factor to absorb, aliased columns, a rotation."""

from dataclasses import dataclass

import numpy as np

from ebformula.errors import InputError
from ebformula.numerics.arrays import Array, Indices, Matrix, pieces

MAX_COLUMNS = 5_000
MAX_DENSE_COLUMNS = 500
MAX_BORDER = 500_000
MAX_CELLS = 400_000_000

# A column is aliased when changing the columns in their 13th digit would make it exactly so.
_ALIASED = 1e13


def check_size(rows: int, columns: int, dense: int) -> None:
    """Refuse a design that would exhaust memory. `dense` counts columns outside the big factor."""
    rules = {
        f"{MAX_COLUMNS:,} columns": columns > MAX_COLUMNS,
        f"{MAX_DENSE_COLUMNS} columns outside the largest factor": dense > MAX_DENSE_COLUMNS,
        f"{MAX_BORDER:,} for all columns × those outside the largest factor": (
            columns * dense > MAX_BORDER
        ),
        f"{MAX_CELLS:,} for rows × columns outside the largest factor": rows * dense > MAX_CELLS,
    }
    for limit, broken in rules.items():
        if broken:
            raise InputError(
                f"The design has {rows:,} rows and {columns:,} columns, {dense:,} of them outside "
                f"its largest factor. Memory sets a limit of {limit}. Merge levels or drop terms; "
                "a matrix of dummies passed as X should be a scipy.sparse array."
            )


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The change of basis X → [D, (X₂ − D·means)·rotation], where D is X's absorbed columns."""

    absorbed: Indices  # (L,) columns of which no row uses more than one
    others: Indices  # (q,) the rest, less those that are aliased
    means: Array  # (L, q)
    rotation: Array  # (q, q)

    @classmethod
    def orthonormal(cls, X: Matrix) -> "Coordinates":
        """Coordinates in which the dense columns are orthonormal, and orthogonal to D."""
        n, p = X.shape
        if isinstance(X, np.ndarray):
            check_size(n, p, p)
            absorbed: Indices = np.arange(0)
            others, means, explained = np.arange(p), np.zeros((0, p)), np.zeros(p)
        else:
            absorbed = _disjoint_columns(X)
            others = np.setdiff1d(np.arange(p), absorbed)
            check_size(n, p, len(others))
            sizes = X[:, absorbed].power(2).sum(axis=0)
            absorbed, sizes = absorbed[sizes > 0], sizes[sizes > 0]
            block, X = X[:, absorbed], X[:, others].toarray()
            means = (block.T @ X) / sizes[:, None]
            X, explained = X - block @ means, sizes @ means**2
        # Householder steps keep the digits that X′X would lose on, say, a cubic in the year.
        parts = [_triangle(X[rows]) for rows in pieces(n, 16)]
        triangle = parts[0] if len(parts) == 1 else _triangle(np.vstack(parts))
        kept, rotation = _independent(triangle, np.sqrt((triangle**2).sum(axis=0) + explained))
        return cls(absorbed, others[kept], means[:, kept], rotation)

    @property
    def kept(self) -> Indices:
        """The columns of X that have a coefficient, in their own order."""
        return np.sort(np.concatenate([self.absorbed, self.others]))

    def restore(self, coefficients: Array) -> Array:
        """Map (..., p) coefficients back to the kept columns of X."""
        head, tail = np.split(coefficients, [len(self.absorbed)], axis=-1)
        tail = tail @ self.rotation.T
        both = np.concatenate([head - tail @ self.means.T, tail], axis=-1)
        return both[..., np.argsort(np.concatenate([self.absorbed, self.others]))]


def _triangle(matrix: Array) -> Array:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _disjoint_columns(X: Matrix) -> Indices:
    """The longest run of columns of a sparse matrix in which no row has two entries."""
    X = X.sorted_indices()
    row = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
    neighbours = row[1:] == row[:-1]
    earliest = np.zeros(X.shape[1], dtype=int)
    np.maximum.at(earliest, X.indices[1:][neighbours], X.indices[:-1][neighbours] + 1)
    earliest = np.maximum.accumulate(earliest)
    end = np.argmax(np.arange(X.shape[1]) - earliest)
    return np.arange(earliest[end], end + 1)


def _independent(triangle: Array, norms: Array) -> tuple[Indices, Array]:
    """Drop each column that those before it span, as R does; invert the root of the rest."""
    kept = np.flatnonzero(norms > 0)
    while True:
        root = _triangle(triangle[:, kept] / norms[kept])
        tiny = np.abs(root.diagonal()) < 1 / _ALIASED
        rank = int(tiny.argmax()) if tiny.any() else len(root)
        inverse = np.linalg.inv(root[:rank, :rank])
        unstable = np.abs(inverse).sum(axis=0) > _ALIASED
        rank = int(unstable.argmax()) if unstable.any() else rank
        if rank == len(kept):
            return kept, inverse / norms[kept, None]
        kept = np.delete(kept, rank)

"""Choosing coordinates for a design matrix: a factor to absorb, aliased columns, a rotation."""

from dataclasses import dataclass

import numpy as np

from ebformula.errors import InputError
from ebformula.numerics.arrays import Array, Indices, Mask, Matrix, pieces
from ebformula.numerics.sparse_ldl import symmetric_lu
from ebformula.numerics.threads import threads_for

MAX_COLUMNS = 5_000
MAX_DENSE_COLUMNS = 500
MAX_BORDER = 500_000
MAX_CELLS = 100_000_000
_LARGE = 50  # columns, from which a factor is worth keeping sparse
_FACTORS = 8  # the most entries that a row of such columns may have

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
                f"its largest factor. Memory sets a limit of {limit}. Merge levels or drop terms. "
                'With normal errors, "reml", "ml" and "auto" take several large factors. '
                "A matrix of dummies passed as X should be a scipy.sparse array."
            )


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The change of basis X → [D, (X₂ − D·means)·rotation], where D is X's absorbed columns."""

    absorbed: Indices  # (L,) columns of which no row uses more than one
    others: Indices  # (q,) the rest, less those that are aliased
    means: Array  # (L, q)
    rotation: Array  # (q, q)
    disjoint: bool = True  # if not, D holds several factors, and only the sparse solver can use it

    @classmethod
    def of_factors(cls, X: Matrix) -> "Coordinates":
        """The same, with every sparse column absorbed, for an X that `has_several_factors`."""
        is_sparse = _is_sparse(X)
        absorbed, others = np.flatnonzero(is_sparse), np.flatnonzero(~is_sparse)
        check_size(X.shape[0], X.shape[1], len(others))
        absorbed = absorbed[_unaliased(X[:, absorbed])]
        block, rest = X[:, absorbed], X[:, others].toarray()
        solve, sizes = symmetric_lu(block.T @ block).solve, np.linalg.norm(rest, axis=0)
        means = solve(block.T @ rest)
        means += solve(block.T @ (rest - block @ means))
        # Those solves lose a few digits, so a column counts as aliased a little sooner.
        kept, rotation = _independent(_triangle(rest - block @ means), 1e3 * sizes)
        return cls(absorbed, others[kept], means[:, kept], rotation, disjoint=False)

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
        with threads_for(*X.shape):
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


def has_several_factors(X: Matrix) -> bool:
    """Whether X has many sparse columns outside its largest factor."""
    if isinstance(X, np.ndarray) or X.shape[1] - len(_disjoint_columns(X)) <= _LARGE:
        return False
    block = X[:, np.flatnonzero(_is_sparse(X))]
    few_in_a_row = np.diff(block.indptr).max() <= _FACTORS
    return bool(
        few_in_a_row and block.shape[1] and block.shape[1] - len(_disjoint_columns(block)) >= _LARGE
    )


def _is_sparse(X: Matrix) -> Mask:
    return np.bincount(X.indices, minlength=X.shape[1]) < X.shape[0] / 10


def _unaliased(X: Matrix) -> Indices:
    """The columns of a sparse matrix that its largest factor and earlier columns do not span."""
    gram = (X.T @ X).tocsr()
    sizes, largest = gram.diagonal(), _disjoint_columns(X)
    largest, rest = largest[sizes[largest] > 0], np.setdiff1d(np.flatnonzero(sizes), largest)
    border = gram[largest][:, rest].toarray() / np.sqrt(sizes[largest, None])
    left = (gram[rest][:, rest].toarray() - border.T @ border) / np.sqrt(
        np.outer(sizes[rest], sizes[rest])
    )
    # Under a tiny ridge, the pivot of an aliased column is hardly more than that ridge.
    pivots = np.linalg.cholesky(left + 1e-12 * np.eye(len(rest))).diagonal()
    return np.union1d(largest, rest[pivots > 3e-4])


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

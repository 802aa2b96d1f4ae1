"""Array types, and the splitting of long passes into pieces that stay in cache."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = Any  # a two-dimensional array, dense or scipy.sparse CSR

_CELLS = 2**17


def pieces(n: int, width: int = 1, least: int = 128) -> list[slice]:
    """Split n rows, each of which needs `width` numbers of working memory."""
    step = max(_CELLS // max(width, 1), least)
    return [slice(start, min(start + step, n)) for start in range(0, n, step)]


def in_pieces(function: Callable[..., Array], *arrays: Array) -> Array:
    """An elementwise function of arrays that broadcast to (B, n), computed within the cache."""
    batch, n = np.broadcast_shapes((1, 1), *(array.shape for array in arrays))
    result = np.empty((batch, n))
    for rows in pieces(n, 8 * batch):
        result[:, rows] = function(*(x if x.shape[-1] == 1 else x[..., rows] for x in arrays))
    return result


def keep_freed_memory() -> None:
    """Spare a loop over large temporaries from faulting in fresh pages at every turn.

    glibc hands freed memory back to the system until it has seen a larger block freed, of at most
    32 MB. This one is never touched, so it costs nothing here or anywhere else.
    """
    np.empty(31 * 2**20, dtype=np.uint8)


def transpose(matrices: Array) -> Array:
    """Transpose each matrix of a stack."""
    return matrices.swapaxes(-1, -2)


def column_ranges(X: Matrix) -> Array:
    """Each column's greatest value less its least."""
    ranges = X.max(axis=0) - X.min(axis=0)
    return ranges if isinstance(ranges, np.ndarray) else ranges.toarray().ravel()


def with_columns(X: Matrix, columns: Array) -> Matrix:
    """X with dense columns appended, sparse if X is."""
    if isinstance(X, np.ndarray):
        return np.hstack([X, columns])
    return sparse.hstack([X, sparse.csr_array(columns)], format="csr")


def bulk(values: Array, least: float = 1.0) -> tuple[float, float]:
    """A range for a picture: all the values, but for any that would squeeze the rest."""
    low, high = np.quantile(values, [0.1, 0.9])
    reach = 0.9 * (high - low) or np.inf
    low, high = max(values.min(), low - reach), min(values.max(), high + reach)
    margin = 0.03 * (high - low) or least
    return float(low - margin), float(high + margin)

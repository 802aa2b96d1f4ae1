"""A design matrix in well-conditioned coordinates, with batched weighted least squares."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ebformula.numerics.arrays import Array, Indices, Mask, Matrix, pieces, transpose, with_columns
from ebformula.numerics.columns import Coordinates
from ebformula.numerics.gram import Factor, Gram
from ebformula.numerics.sparse_ldl import symmetric_lu

_UNEVEN = 1e6  # weights that span less leave ten digits in any direction


@dataclass(frozen=True, eq=False)
class Basis:
    """The columns [D, Q]: a sparse factor D, usually absent, and dense columns Q.

    Coefficients are in these coordinates throughout; `coordinates.restore` gives the user's.
    """

    coordinates: Coordinates
    dense: Array  # (q, n): Q′
    block: Matrix | None  # (n, L): D

    @classmethod
    def spanning(cls, X: Matrix, variance: Array) -> "Basis":
        """A basis for X that stays well conditioned under weights from 1 to 1/variance."""
        basis = cls.of(X, Coordinates.orthonormal(X))
        if variance.max() < _UNEVEN * variance.min():
            return basis
        # Directions that a few very precise units dominate each get a column to themselves.
        sizes, axes = np.linalg.eigh(basis.gram(1 / variance[None]).core[0])
        if sizes.max(initial=0) <= _UNEVEN**0.5 * sizes.min(initial=np.inf):
            return basis
        turned = replace(basis.coordinates, rotation=basis.coordinates.rotation @ axes)
        return cls(turned, axes.T @ basis.dense, basis.block)

    @classmethod
    def of(cls, X: Matrix, coordinates: Coordinates) -> "Basis":
        """The rows of X in given coordinates."""
        rest = X if len(coordinates.others) == X.shape[1] else X[:, coordinates.others]
        rest = rest if isinstance(rest, np.ndarray) else rest.toarray()
        block = sparse.csr_array(X[:, coordinates.absorbed]) if len(coordinates.absorbed) else None
        if block is not None:
            rest = rest - block @ coordinates.means
        return cls(coordinates, coordinates.rotation.T @ rest.T, block)

    @property
    def levels(self) -> int:
        """L, the number of absorbed columns."""
        return 0 if self.block is None else self.block.shape[1]

    @property
    def rank(self) -> int:
        """p = L + q."""
        return self.levels + len(self.dense)

    def take(self, rows: slice | Indices) -> "Basis":
        """Some of the rows."""
        dense = self.dense[:, rows] if isinstance(rows, slice) else self.dense.take(rows, axis=1)
        return Basis(self.coordinates, dense, None if self.block is None else self.block[rows])

    def joined(self, others: list["Basis"]) -> "Basis":
        """These rows, followed by others in the same coordinates."""
        every = [self, *others]
        block = None if self.block is None else sparse.vstack([x.block for x in every], "csr")
        return Basis(self.coordinates, np.hstack([x.dense for x in every]), block)

    def times(self, coefficients: Array) -> Array:
        """Xβ: (B, p) → (B, n)."""
        values = np.dot(coefficients[:, self.levels :], self.dense)
        if self.block is not None:
            values += (self.block @ coefficients[:, : self.levels].T).T
        return values

    def cross(self, values: Array) -> Array:
        """X′y: (B, n) → (B, p)."""
        tail = values @ self.dense.T
        return tail if self.block is None else np.hstack([values @ self.block, tail])

    def weighted_cross(self, weights: Array, values: Array) -> Array:
        """X′Wy for every pair of (K, n) weights and (B, n) values: (K, B, p)."""
        (count, n), batch, q = weights.shape, len(values), len(self.dense)
        # The fewer of the two are multiplied out; the others enter by one matrix product.
        if batch < count:
            tail = weights @ (values[:, None] * self.dense).reshape(-1, n).T
            tail = tail.reshape(count, batch, q)
        else:
            tail = (weights[:, None] * self.dense).reshape(-1, n) @ values.T
            tail = transpose(tail.reshape(count, q, batch))
        if self.block is None:
            return tail
        head = np.stack([(weights * row) @ self.block for row in values], axis=1)
        return np.concatenate([head, tail], axis=-1)

    def gram(self, weights: Array) -> Gram:
        """X′WX for each of (K, n) weights."""
        (count, n), q = weights.shape, len(self.dense)
        if self.block is None and q < count:
            return Gram(np.zeros((count, 0)), np.zeros((count, 0, q)), self._by_pairs(weights))
        top = np.zeros((count, q, self.rank))
        for rows in pieces(n, min(count, q) * q):
            part = self.take(rows)
            top += part.weighted_cross(weights[:, rows], part.dense)
        diagonal = np.zeros((count, 0)) if self.block is None else weights @ self.block.power(2)
        return Gram(diagonal, transpose(top[..., : self.levels]), top[..., self.levels :])

    def _by_pairs(self, weights: Array) -> Array:
        """Q′WQ for many weights and few columns, with each pair of columns multiplied once."""
        q, n = self.dense.shape
        ends = np.cumsum(np.arange(q + 1))
        sums = np.zeros((len(weights), ends[-1]))
        for rows in pieces(n, ends[-1]):
            part = self.dense[:, rows]
            products = np.empty((ends[-1], part.shape[1]))
            for k in range(q):
                np.multiply(part[: k + 1], part[k], out=products[ends[k] : ends[k + 1]])
            sums += weights[:, rows] @ products.T
        places = np.arange(q)
        return sums[:, ends[np.maximum.outer(places, places)] + np.minimum.outer(places, places)]

    def solve(self, responses: Array, weights: Array) -> Array:
        """Weighted least-squares coefficients of (B, n) responses, for (B, n) or (1, n) weights."""
        crossed = self.cross(responses * weights)
        if self.coordinates.disjoint:
            return self.gram(weights).factor().solve(crossed[:, None])[:, 0]
        X, (row,) = with_columns(self.block, self.dense.T), weights
        return symmetric_lu(X.T @ (sparse.diags_array(row) @ X)).solve(crossed.T).T

    def quadratic(self, matrices: Array) -> Array:
        """x_i′Cx_i for each row and each of (B, p, p) matrices C: (B, n)."""
        (q, n), levels = self.dense.shape, self.levels
        values = np.empty((len(matrices), n))
        for rows in pieces(n, len(matrices) * q):
            part = self.dense[:, rows]
            values[:, rows] = np.einsum("bqn,qn->bn", matrices[:, levels:, levels:] @ part, part)
        if self.block is not None:
            for value, matrix in zip(values, matrices, strict=True):
                value += self.block.power(2) @ matrix.diagonal()[:levels]
                value += 2 * np.einsum(
                    "nq,qn->n", self.block @ matrix[:levels, levels:], self.dense
                )
        return values

    def leverage(self, factor: Factor) -> Array:
        """x_i′G⁻¹x_i for each row and each of K factorised matrices: (K, n)."""
        if self.block is None:
            return self.quadratic(factor.inverse())
        values = (self.block.power(2) @ (1 / factor.diagonal).T).T
        for value, ratio, whitener in zip(values, factor.ratio, factor.whitener, strict=True):
            value += ((whitener @ (self.dense - (self.block @ ratio).T)) ** 2).sum(axis=0)
        return values

    def sandwich(self, weights: Array, variance: Array) -> Array:
        """The (B, p, p) covariance of weighted least squares, given the responses' variances."""
        bread = self.gram(weights).factor()
        return bread.solve(transpose(bread.solve(self.gram(weights**2 * variance).dense())))

    def estimable(self, X: Matrix, new: Matrix) -> Mask:
        """Which new rows obey the relations that made columns of X aliased."""
        aliased = np.setdiff1d(np.arange(X.shape[1]), self.coordinates.kept)
        old, found = (sparse.csr_array(M[:, aliased]).toarray().T for M in (X, new))
        relation = self.solve(old, np.ones((1, X.shape[0])))
        gap = np.abs(found - Basis.of(new, self.coordinates).times(relation))
        return (gap <= 1e-6 * np.abs(old).max(axis=1, keepdims=True)).all(axis=0)

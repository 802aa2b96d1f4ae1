"""Sums over units of smooth functions of σ², at a cost that does not grow with n.

A weight such as 1/(A + σ²) is smooth in log σ², so it equals its interpolant through a few nodes:
f(σ_i²) = Σ_k ℓ_k(σ_i²) f(v_k), to about 11 digits. Then Σ_i f(σ_i²) y_i = Σ_k f(v_k) Σ_i ℓ_k y_i.
One pass forms the inner sums, and the K nodes stand in for the n units at every A.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ebformula.numerics.arrays import Array, Indices, pieces
from ebformula.numerics.basis import Basis
from ebformula.numerics.gram import Factor, Gram
from ebformula.numerics.search import NODES, ORDER, TO_CHEBYSHEV
from ebformula.numerics.threads import threads_for

_PANEL = 2.4
_FEW = 64  # so few units are their own nodes
_ROUNDING = 1e-15


class Compression:
    """The nodes for a set of units, with each node's share of their count and of X′X.

    With `weights`, every sum over the units is weighted.
    """

    def __init__(self, basis: Basis, variance: Array, weights: Array | None = None) -> None:
        self.basis, self.weights = basis, weights
        self.smallest, self.largest = float(variance.min()), float(variance.max())
        self.n = len(variance)
        self._grid: tuple[Array, Factor | None] = np.empty(0), None
        self.nodes, self._position, self._groups = self._lay_out(variance)
        size, q = len(self.nodes), len(basis.dense)
        count, levels = np.zeros(size), basis.levels
        sums = np.zeros((size, levels)), np.zeros((size, levels, q)), np.zeros((size, q, q))
        for terms, rows, series in self._blocks():
            part = basis.take(rows).gram(series)
            count[terms] += series.sum(axis=1)
            for whole, own in zip(sums, (part.diagonal, part.border, part.core), strict=True):
                whole[terms] += own
        self.count, self.gram = self._at_nodes(count), Gram(*map(self._at_nodes, sums))

    def weigh(self, values: Array, rows: slice | Indices = slice(None)) -> Array:
        """Values for these rows, times any weights."""
        return values if self.weights is None else values * self.weights[rows]

    def factor(self, weights: Array) -> Factor:
        """X′WX, factorised, for each row of weights at the nodes."""
        return self.gram.combine(weights).factor()

    def grid_factor(self, weights: Array) -> Factor:
        """The same for a search's grid. It is kept, since every refit asks for it again."""
        known, factor = self._grid
        if factor is None or not np.array_equal(weights, known[: len(weights)]):
            self._grid = known, factor = weights, self.factor(weights)
        return Factor(
            *(x[: len(weights)] for x in (factor.diagonal, factor.ratio, factor.whitener))
        )

    def total(self, values: Array) -> Array:
        """Each node's share of (B, n) values: (B, K)."""
        totals = np.zeros((len(self.nodes), len(values)))
        for terms, rows, series in self._blocks():
            totals[terms] += series @ values[:, rows].T
        return self._at_nodes(totals).T

    def moments(self, residuals: Array) -> tuple[Array, Array]:
        """Each node's share of r² and of X′r: (B, K) and (K, B, p)."""
        squares = np.zeros((len(self.nodes), len(residuals)))
        cross = np.zeros((len(self.nodes), len(residuals), self.basis.rank))
        for terms, rows, series in self._blocks():
            part = residuals[:, rows] if isinstance(rows, slice) else residuals.take(rows, axis=1)
            squares[terms] += series @ (part**2).T
            cross[terms] += self.basis.take(rows).weighted_cross(series, part)
        return self._at_nodes(squares).T, self._at_nodes(cross)

    def _at_nodes(self, sums: Array) -> Array:
        """From (K, ...) sums against each panel's Chebyshev polynomials, to those against ℓ_k."""
        if self._position is None or not sums.size:
            return sums
        panels = sums.reshape(len(sums) // ORDER, ORDER, -1)
        return (TO_CHEBYSHEV.T @ panels).reshape(sums.shape)

    def _lay_out(
        self, variance: Array
    ) -> tuple[Array, Array | None, Sequence[tuple[int, slice | Indices]]]:
        """The nodes, each unit's place in [−1, 1] within its panel, and blocks of rows by panel."""
        if self.n <= _FEW:
            return variance, None, []
        span = max(np.log(self.largest / self.smallest), 1e-3)
        panels = int(np.ceil(span / _PANEL))
        nodes = self.smallest * np.exp(
            span / panels * (np.arange(panels)[:, None] + (NODES + 1) / 2).ravel()
        )
        position = np.log(variance / self.smallest) * (panels / span)
        if panels == 1:
            return nodes, 2 * position - 1, [(0, rows) for rows in pieces(self.n, 2 * ORDER)]
        panel = np.minimum(position.astype(np.int16), panels - 1)
        members = np.split(np.argsort(panel, kind="stable"), np.bincount(panel).cumsum()[:-1])
        groups = [
            (k, rows[piece])
            for k, rows in enumerate(members)
            for piece in pieces(len(rows), 2 * ORDER)
        ]
        # Taken in the order of their rows, the panels find one another's data still in the cache.
        groups.sort(key=lambda group: group[1][-1])
        position -= panel
        position *= 2
        position -= 1
        return nodes, position, groups

    def _blocks(self) -> Iterator[tuple[slice, slice | Indices, Array]]:
        """A panel's terms, some of its rows, and those rows' Chebyshev polynomials."""
        if self._position is None:
            yield slice(None), slice(None), self.weigh(np.eye(self.n))
            return
        with threads_for(self.n, len(self.basis.dense)):
            for panel, rows in self._groups:
                x = self._position[rows]
                series, double = np.empty((ORDER, len(x))), 2 * x
                series[0], series[1] = 1, x
                for k in range(2, ORDER):
                    np.multiply(double, series[k - 1], out=series[k])
                    series[k] -= series[k - 2]
                yield slice(panel * ORDER, (panel + 1) * ORDER), rows, self.weigh(series, rows)


class Profile:
    """Weighted least squares of a batch of responses, for any weights that are smooth in σ²."""

    def __init__(self, compression: Compression, responses: Array, variance: Array) -> None:
        self.compression = compression
        basis = compression.basis
        # Sums of squares are formed about a first fit, so that a large mean cancels no digits.
        first = compression.factor(1 / compression.nodes[None])
        self.start = first.solve(basis.cross(compression.weigh(responses / variance))[None])[0]
        residuals = responses - basis.times(self.start)
        self.largest_square = float(max(residuals.max(), -residuals.min()) ** 2)
        self.squares, self.cross = compression.moments(residuals)

    def scan(self, weights: Array) -> tuple[Array, Array, Factor]:
        """Fit every response with each of (G, K) weights.

        Returns the (B, G) residual sums of squares, the (G, B, p) coefficients and X′WX.
        """
        factor = self.compression.grid_factor(weights)
        size, batch, rank = self.cross.shape
        cross = (weights @ self.cross.reshape(size, -1)).reshape(len(weights), batch, rank)
        step = factor.solve(cross)
        # Rounding is charged to the criterion, so that noise can never pass for an optimum.
        total = (1 + _ROUNDING) * (self.squares @ weights.T)
        return total - np.einsum("gbp,gbp->bg", step, cross), self.start + step, factor

    def fit(self, weights: Array) -> Array:
        """The (..., B, p) coefficients of each response under its own (..., B, K) weights."""
        cross = np.einsum("...bk,kbp->...bp", weights, self.cross)
        flat = weights.reshape(-1, weights.shape[-1])
        step = self.compression.factor(flat).solve(cross.reshape(len(flat), 1, cross.shape[-1]))
        return self.start + step.reshape(cross.shape)

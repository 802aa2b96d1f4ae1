"""Standard errors and Wald tests of coefficients, on the user's own columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ebformula.errors import InputError
from ebformula.findings import Coefficients, Equation
from ebformula.inference.precision import ChiSquareTest
from ebformula.inference.sandwich import Sandwich
from ebformula.numerics.arrays import Array, Indices

MAX_ROBUST_CELLS = 50_000_000


@dataclass(frozen=True, eq=False)
class CoefficientEstimates:
    """Coefficients, mapped back from the coordinates in which they were computed.

    Attributes
    ----------
    source : Coefficients
    freedom : callable, optional
        The degrees of freedom of contrasts in those coordinates. Without it tests are normal.
    doubts : mapping
        For a coefficient that is a ratio, its variance were the truth t lower: a polynomial in t.
    """

    source: Coefficients
    freedom: Callable[[Array], Array] | None = None
    doubts: Mapping[int, Array] = field(default_factory=dict)

    @classmethod
    def robust(
        cls, source: Coefficients, equation: Equation, clusters: Indices | None
    ) -> "CoefficientEstimates":
        """With the covariance that the scores themselves show."""
        (n,), p = equation.scores.shape, len(source.values)
        if n * p > MAX_ROBUST_CELLS:
            raise InputError(
                f"Robust errors for {n:,} rows × {p:,} coefficients are past the limit of "
                f"{MAX_ROBUST_CELLS:,}. Write a large factor as (1|factor) instead."
            )
        X = equation.basis.times(np.eye(p)).T
        sandwich = Sandwich.of(X, equation.weights, clusters)
        influence = sandwich.totals(X * equation.scores[:, None]) @ equation.bread
        return cls(replace(source, covariance=influence.T @ influence), sandwich.freedom)

    @cached_property
    def values(self) -> Array:
        """The (p,) coefficients."""
        return self.source.coordinates.restore(self.source.values)

    @cached_property
    def covariance(self) -> Array:
        """Their (p, p) covariance."""
        restore = self.source.coordinates.restore
        return restore(restore(self.source.covariance).T)

    @property
    def se(self) -> Array:
        """Their standard errors."""
        return np.sqrt(self.covariance.diagonal())

    def df(self, matrix: Array) -> Array:
        """The degrees of freedom of each row of Rβ."""
        if self.freedom is None:
            return np.full(len(matrix), np.inf)
        return self.freedom(self._in_coordinates(matrix))

    @cached_property
    def _own_df(self) -> Array:
        if self.freedom is None:
            return np.full(len(self.values), np.inf)
        return self.df(np.eye(len(self.values)))

    @property
    def statistics(self) -> Array:
        """For each coefficient being zero."""
        se = self.se
        for k in self.doubts:
            se[k] = self._se_if(k, self.values[k])
        return self.values / se

    @property
    def pvalues(self) -> Array:
        """Two-sided."""
        from scipy.special import stdtr

        return 2 * stdtr(self._own_df, -np.abs(self.statistics))

    def tests(self, matrix: Array, target: Array) -> Array:
        """The statistic for each row of Rβ = q. A row of one ratio is tested as its interval is."""
        effect, se = self.contrast(matrix)
        for row, (weights, gap) in enumerate(zip(matrix, effect - target, strict=True)):
            k, *others = np.flatnonzero(weights).tolist()
            if k in self.doubts and not others:
                se[row] = abs(weights[k]) * self._se_if(k, gap / weights[k])
        return (effect - target) / se

    def _se_if(self, k: int, excess: float) -> float:
        """A ratio's standard error, were its estimate so far above the truth."""
        return float(np.polynomial.polynomial.polyval(excess, self.doubts[k]) ** 0.5)

    def interval(self, alpha: float) -> Array:
        """The (2, p) ends. Those of a ratio are Fieller's, and infinite if it may be anything."""
        from scipy.special import stdtrit

        reach, sides = stdtrit(self._own_df, 1 - alpha / 2), np.array([[-1], [1]])
        ends = self.values + sides * reach * self.se
        for k, doubt in self.doubts.items():
            constant, slope, bend = reach[k] ** 2 * doubt
            root = np.sqrt(max(slope**2 + 4 * constant * (1 - bend), 0))
            gaps = (
                (sides[:, 0] * root - slope) / (2 - 2 * bend) if bend < 1 else np.inf * sides[:, 0]
            )
            ends[:, k] = self.values[k] + gaps
        return ends

    def contrast(self, matrix: Array) -> tuple[Array, Array]:
        """Rβ and its standard errors."""
        rows = self._in_coordinates(matrix)
        return rows @ self.source.values, np.sqrt(
            np.sum(rows @ self.source.covariance * rows, axis=1)
        )

    def wald(self, matrix: Array, target: Array) -> ChiSquareTest:
        """The test of Rβ = q. Working in the fit's coordinates, bad scaling cannot lose rank."""
        if np.linalg.matrix_rank(matrix / np.abs(matrix).max(axis=1, keepdims=True)) < len(matrix):
            raise InputError(
                "Some of the constraints repeat or contradict the others. Remove them."
            )
        if len(matrix) == 1:
            return ChiSquareTest(float(self.tests(matrix, target)[0] ** 2), 1)
        rows = self._in_coordinates(matrix)
        axes, triangle = np.linalg.qr(rows.T)
        gaps = axes.T @ self.source.values - np.linalg.solve(triangle.T, target)
        statistic = gaps @ np.linalg.solve(axes.T @ self.source.covariance @ axes, gaps)
        return ChiSquareTest(float(statistic), len(matrix))

    def _in_coordinates(self, matrix: Array) -> Array:
        return matrix @ self.source.coordinates.restore(np.eye(len(self.values))).T

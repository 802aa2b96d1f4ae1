"""Standard errors and Wald tests of coefficients, on the user's own columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebformula.errors import InputError
from ebformula.inference.precision import ChiSquareTest
from ebformula.numerics.arrays import Array
from ebformula.protocol import Coefficients


@dataclass(frozen=True, eq=False)
class CoefficientEstimates:
    """Coefficients, mapped back from the coordinates in which they were computed."""

    source: Coefficients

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
        rows = self._in_coordinates(matrix)
        axes, triangle = np.linalg.qr(rows.T)
        gaps = axes.T @ self.source.values - np.linalg.solve(triangle.T, target)
        statistic = gaps @ np.linalg.solve(axes.T @ self.source.covariance @ axes, gaps)
        return ChiSquareTest(float(statistic), len(matrix))

    def _in_coordinates(self, matrix: Array) -> Array:
        return matrix @ self.source.coordinates.restore(np.eye(len(self.values))).T


def two_sided(statistics: Array) -> Array:
    """Normal p-values."""
    from scipy.special import ndtr

    return 2 * ndtr(-np.abs(statistics))

"""Correlated errors, as one more term of the equations that is no part of θ.

V = D + (V − D), where D is half of each block's least eigenvalue. D takes the place of the
sampling variances, and the rest is an effect for each row whose precision is fixed.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ebformula.numerics.arrays import Array, Indices, Matrix
from ebformula.numerics.sparse_ldl import both_triangles
from ebformula.numerics.spectrum import Spectrum
from ebformula.shared.equations import Equations, Smooth, Solution
from ebformula.shared.term import Parameter, SharedTerm


@dataclass(frozen=True, eq=False)
class ErrorTerm(SharedTerm):
    """A fitted row's label is its place in V. Any other row's is −1."""

    covariance: Spectrum

    @classmethod
    def of(cls, covariance: Spectrum) -> "ErrorTerm":
        """For the fitted rows."""
        return cls("errors", np.arange(len(covariance.values)), covariance)

    @cached_property
    def independent(self) -> Array:
        """D."""
        return self.covariance.least(self.covariance.values) / 2

    @cached_property
    def variance(self) -> Array:
        """Each row's σ²."""
        return np.where(self.labels < 0, np.inf, self.covariance.diagonal()[self.labels])

    @cached_property
    def _triangle(self) -> tuple[Indices, Indices, Array]:
        return self.covariance.triangle(1 / (self.covariance.values - self.independent))

    @cached_property
    def _precision(self) -> Matrix:
        return both_triangles(*self._triangle, self.size)

    @property
    def parameters(self) -> list[Parameter]:
        """None."""
        return []

    @property
    def size(self) -> int:
        """The number of fitted rows."""
        return len(self.covariance.values)

    @property
    def pairs(self) -> tuple[Indices, Indices]:
        """Those within a block."""
        return self._triangle[:2]

    def entries(self, parameters: Any) -> Array:
        """Those of (V − D)⁻¹."""
        return self._triangle[2]

    def precision(self, parameters: Any) -> Matrix:
        """The same, as a matrix."""
        return self._precision

    @property
    def nodes(self) -> Indices:
        """Any will do for a row that has no error."""
        return np.maximum(self.labels, 0)

    @property
    def values(self) -> Array:
        """1 for a fitted row."""
        return (self.labels >= 0)[:, None].astype(float)

    def loading(self, parameters: Any) -> Array:
        """1."""
        return np.ones((1, 1))


class CorrelatedEquations(Equations):
    """The errors' term comes after those of θ."""

    errors: ErrorTerm

    @property
    def fixed_logdet(self) -> float:
        """log|V − D|."""
        return float(np.log(self.errors.covariance.values - self.errors.independent).sum())

    def solve(self, parameters: Array, variance: Array) -> Solution:
        """The `variance` is D."""
        return CorrelatedSolution(**vars(super().solve(parameters, variance)))


@dataclass(frozen=True, eq=False)
class CorrelatedSolution(Solution):
    """Its signal includes the errors' term, which is taken out again to give θ.

    With γ = Var θ/σ², the m of θ̂ = m + γ(z − m) is still free of the row's own error.
    """

    equations: CorrelatedEquations

    @property
    def sampling(self) -> Array:
        """V's diagonal."""
        return self.equations.errors.variance

    def errors_times(self, values: Array) -> Array:
        """Vy."""
        return self.equations.errors.covariance.times(np.atleast_2d(values)).reshape(values.shape)

    def _errors(self, unknowns: Array) -> Array:
        """Each row's part of the errors' term, from (R, N) unknowns."""
        term = self.equations.errors
        return unknowns[:, self.equations.starts[-2] + term.nodes] * term.values.T

    @cached_property
    def common_variance(self) -> Array:
        """That of shrinkage × signal, less the errors' term."""
        present, inverse = self.rows[:, -1], self.factors.inverse
        crossed = 2 * self.shrinkage * self.row_products[-1] - inverse[self.equations.row_slots[-1]]
        given_beta = self.shrinkage**2 * self.given_beta - present * crossed
        moved = self.whitener @ (self.shrinkage * self.leftover + self._errors(self.carried))
        return np.maximum(given_beta, 0) + (moved**2).sum(axis=0)

    def common_part(self, smooth: Smooth) -> Array:
        """shrinkage × signal, less the errors' term."""
        return super().common_part(smooth) - self._errors(smooth.unknowns)

    @property
    def _left(self) -> Array:
        """1 − γ."""
        return np.maximum(1 - self.posterior_variance() / self.sampling, 1e-12)

    def cavity_mean(self, z: Array, smooth: Smooth, known_beta: bool = False) -> Array:
        """m."""
        gap = self.common_part(smooth) - self.shrinkage * z
        return z + gap * (self._left > 1e-9) / self._left

    def cavity_variance(self, known_beta: bool = False) -> Array:
        """The variance of θ − m."""
        return self.posterior_variance() / self._left

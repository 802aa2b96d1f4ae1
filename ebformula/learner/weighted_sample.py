"""Weighted training data, and the estimate of A that sets the weights."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ebformula.learner.arrays import TINY
from ebformula.learner.covariates import CovariateViews
from ebformula.numerics.arrays import Array, Indices

_LEAST_NOISE = 1e-7  # Relative to y's variance; keeps noiseless fits well conditioned.
_A_GRID = np.logspace(-7, 1.5, 52)


@dataclass(frozen=True, eq=False)
class WeightedSample:
    """Observations y = m(x) + error, where the error's variance is `noise / weights`.

    The weights have mean 1. Each model estimates the noise, which is at least `least_noise`.
    """

    x: CovariateViews
    y: Array
    variance: Array
    weights: Array

    @property
    def n(self) -> int:
        """The number of observations."""
        return len(self.y)

    @cached_property
    def root(self) -> Array:
        """The square roots of the weights."""
        return np.sqrt(self.weights)

    @cached_property
    def target(self) -> Array:
        """The whitened response."""
        return self.whiten(self.y)

    @cached_property
    def least_noise(self) -> float:
        """The part of the noise that is known to be sampling variance."""
        known, total = float(self.weights @ self.variance), float(self.target @ self.target)
        return max(known, _LEAST_NOISE * total, TINY) / self.n

    def mean(self, values: Array) -> Array:
        """Take weighted means along the last axis."""
        return values @ self.weights / self.n

    def whiten(self, values: Array) -> Array:
        """Centre and weight along the last axis, so that ordinary least squares applies."""
        return (values - self.mean(values)[..., None]) * self.root

    def noise(self, squares: float | Array) -> Array:
        """Estimate the noise from a whitened, penalised sum of squared residuals."""
        return np.asarray(np.maximum(squares / (self.n - 1), self.least_noise))

    def log_likelihood(self, squares: float | Array) -> Array:
        """Evaluate the restricted log likelihood, less its determinant, at the best noise."""
        noise = self.noise(squares)
        return -0.5 * ((self.n - 1) * np.log(noise) + squares / noise)

    def take(self, rows: slice | Indices) -> "WeightedSample":
        """Select observations."""
        weights = self.weights[rows]
        return WeightedSample(
            self.x.take(rows), self.y[rows], self.variance[rows], weights / weights.mean()
        )

    def reweighted(self, residuals: Array) -> "WeightedSample":
        """Set the weights from held-out residuals of the first observations, or of all."""
        A = excess_variance(residuals, self.variance[: len(residuals)])
        return replace(self, weights=precision_weights(A, self.variance))


def excess_variance(residuals: Array, variance: Array) -> float:
    """Estimate A in residuals ~ N(0, A + variance), by its posterior median under a flat prior.

    Maximum likelihood often gives 0, which would hand all the weight to a few precise rows.
    """
    squares = residuals**2
    grid = _A_GRID * max(squares.mean(), TINY)
    total = grid[:, None] + variance
    log_mass = np.log(grid) - 0.5 * (np.log(total) + squares / total).sum(axis=1)
    mass = np.cumsum(np.exp(np.maximum(log_mass - log_mass.max(), -50)))
    return float(grid[np.searchsorted(mass, mass[-1] / 2)])


def precision_weights(A: float, variance: Array) -> Array:
    """Return weights proportional to 1 / (A + variance), with mean 1."""
    weights = 1 / (A + variance)
    return np.asarray(weights / weights.mean())

"""The error model, and its simplest kind: independent normal errors of a given variance."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from ebformula.numerics.arrays import Array, Indices
from ebformula.numerics.mixtures import Mixture, normal_quantile

# Each call gives fresh (R, n) standard normals.
Normals = Callable[[], Array]


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """z_i ~ N(θ_i, σ_i²) independently. Other kinds override what is different for them.

    Every array field has one entry for each unit. Methods are given the (B, n) responses and the
    (n,) variances that rules weight by.

    Attributes
    ----------
    predictor : ndarray or None
        A positive measure of each unit's imprecision that carries none of the noise in its z, so
        that a method may predict θ from it. None if there is no such measure.
    """

    predictor: Array | None = None

    def take(self, rows: slice | Indices) -> Self:
        """The errors of some of the units."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: x[rows] for name, x in values.items() if isinstance(x, np.ndarray)}
        return replace(self, **arrays)

    def simulate(self, mean: Array, A: Array | float, variance: Array, normals: Normals) -> Array:
        """New responses, for θ ~ N(mean, A)."""
        return mean + np.sqrt(A + variance) * normals()

    def update(self, prior: Mixture, z: Array, variance: Array) -> tuple[Mixture, Array]:
        """Bayes' rule: the posteriors, and the log marginal density of each z."""
        return prior.update(z, variance)

    def direct_variance(self, z: Array, variance: Array) -> Array:
        """An unbiased estimate of Var z, which is the risk of not shrinking."""
        return variance

    def direct_interval(self, z: Array, variance: Array, alpha: float) -> Array:
        """The (2, n) ends of intervals that rest on each unit's own (n,) z alone."""
        return z + np.array([[-1], [1]]) * normal_quantile(alpha) * np.sqrt(variance)

    def perturbation(self, z: Array, variance: Array, normals: Normals) -> Array:
        """Draws with the errors' covariance, along which the risk probes a rule."""
        return np.sqrt(self.direct_variance(z, variance)) * normals()

    def unbiased_loss(self, z: Array, variance: Array, estimate: Array, gamma: Array) -> Array:
        """(θ̂ − z)² − Var z + 2·Cov(θ̂, z) for each unit, where Stein's lemma gives Cov = γσ²."""
        return (estimate - z) ** 2 + self.direct_variance(z, variance) * (2 * gamma - 1)

    def loss_noise(self, z: Array, variance: Array, estimate: Array, gamma: Array) -> Array:
        """Each unit's share of the variance of `unbiased_loss` about the true loss: (2, n).

        That is 2σ⁴(1 − 2b)² + 4σ²b²(θ − m)² (Bellec and Zhang 2021). The rows are the two terms;
        the second is estimated without bias, so that it can be negative.
        """
        bias = (estimate - z) ** 2 - (1 - gamma) ** 2 * variance
        noise = np.broadcast_to(2 * (variance * (2 * gamma - 1)) ** 2, bias.shape)
        return np.vstack([noise, 4 * variance * bias])

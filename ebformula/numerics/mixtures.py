"""Mixtures of normals and atoms: every prior and posterior here is one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ebformula.numerics.arrays import Array, pieces


def normal_quantile(alpha: float) -> float:
    """The 1 − α/2 quantile of the standard normal."""
    from scipy.special import ndtri

    return float(-ndtri(alpha / 2))


@dataclass(frozen=True, eq=False)
class Mixture:
    """A mixture of normals and atoms for each of m units. Arrays broadcast to (B, J, m)."""

    weights: Array
    means: Array
    variances: Array

    def mean(self) -> Array:
        """The (B, m) means."""
        return (self.weights * self.means).sum(axis=1)

    def variance(self) -> Array:
        """The (B, m) variances."""
        squares = (self.means - self.mean()[:, None]) ** 2 + self.variances
        return (self.weights * squares).sum(axis=1)

    def above(self, threshold: Array) -> Array:
        """Each component's P(θ > threshold), before weighting."""
        from scipy.special import ndtr

        gap, sd = self.means - threshold, np.sqrt(self.variances)
        return np.where(sd > 0, ndtr(gap / np.where(sd > 0, sd, 1)), gap > 0)

    def joined(self, other: "Mixture", share: float) -> "Mixture":
        """The mixture of this and another, which has the given share."""
        parts = [(1 - share) * self.weights, self.means, self.variances]
        others = [share * other.weights, other.means, other.variances]
        counts = [max(x.shape[1] for x in each) for each in (parts, others)]

        def join(*both: Array) -> Array:
            batch, _, m = np.broadcast_shapes(*(x[:, :1].shape for x in both))
            shaped = [np.broadcast_to(x, (batch, k, m)) for x, k in zip(both, counts, strict=True)]
            return np.concatenate(shaped, axis=1)

        return Mixture(*map(join, parts, others))

    def reflect(self) -> "Mixture":
        """The law of −θ."""
        return replace(self, means=-self.means)

    def sample(self, scores: Array) -> Array:
        """Turn (R, m) standard normals into draws from the first of the batch, keeping order."""
        from scipy.special import ndtr, ndtri

        if self.weights.shape[1] == 1:
            return self.means[0] + np.sqrt(self.variances[0]) * scores
        uniforms = ndtr(scores)
        shape = np.broadcast_shapes(self.weights.shape, self.means.shape, (1, 1, uniforms.shape[1]))
        weights, means, variances = (
            np.broadcast_to(part, shape)[0] for part in (self.weights, self.means, self.variances)
        )
        ends = weights.cumsum(axis=0)
        chosen = np.zeros(uniforms.shape, dtype=int)
        for end in ends[:-1]:
            chosen += uniforms > end
        end, weight, mean, variance = (
            np.take_along_axis(part, chosen, axis=0) for part in (ends, weights, means, variances)
        )
        within = np.clip(1 - (end - uniforms) / np.maximum(weight, 1e-300), 1e-12, 1 - 1e-12)
        return mean + np.sqrt(variance) * ndtri(within)

    def update(self, z: Array, variance: Array) -> tuple["Mixture", Array]:
        """Bayes' rule for (B, m) observations. Also returns their log marginal densities."""
        total, gap = self.variances + variance, z[:, None] - self.means
        with np.errstate(divide="ignore"):
            logs = np.log(self.weights) - (np.log(2 * np.pi * total) + gap**2 / total) / 2
        peak = logs.max(axis=1, keepdims=True)
        weights = np.exp(logs - peak)
        density, gamma = weights.sum(axis=1, keepdims=True), self.variances / total
        updated = Mixture(weights / density, self.means + gamma * gap, gamma * variance)
        return updated, (peak + np.log(density))[:, 0]


@dataclass(frozen=True, eq=False)
class Distributions:
    """A `Mixture` for each of n units, formed a few units at a time so that memory is bounded."""

    n: int
    width: int  # B × J
    at: Callable[[slice], Mixture]

    @classmethod
    def normal(cls, mean: Array, variance: Array) -> "Distributions":
        """Normal laws with (B, n) means."""
        variance = np.broadcast_to(variance, (len(variance), mean.shape[1]))

        def at(rows: slice) -> Mixture:
            return Mixture(np.ones((1, 1, 1)), mean[:, None, rows], variance[:, None, rows])

        return cls(mean.shape[1], len(mean), at)

    def map(self, function: Callable[[Mixture, slice], Array], cost: int = 1) -> Array:
        """Join along the last axis what `function` makes of each piece."""
        parts = [function(self.at(rows), rows) for rows in pieces(self.n, self.width * cost)]
        return np.concatenate(parts, axis=-1)

"""Priors that are mixtures of normals and atoms, and the posteriors under them."""

from dataclasses import dataclass

import numpy as np

from ebformula.error_models.base import Normals
from ebformula.numerics.arrays import Array
from ebformula.numerics.mixtures import Distributions, Mixture
from ebformula.posteriors.base import BayesPosterior
from ebformula.sample import Sample


@dataclass(frozen=True, eq=False)
class MixturePrior:
    """θ_i = location_i + scale_i·u_i, where u_i is a mixture of normals and atoms."""

    location: Array  # (B, n)
    scale: Array  # (B, n), or (1, 1)
    shape: Mixture  # its last axis has length n or 1

    def distributions(self) -> Distributions:
        """Each unit's prior."""

        def at(rows: slice) -> Mixture:
            def cut(values: Array) -> Array:
                return values if values.shape[-1] == 1 else values[..., rows]

            scale = cut(self.scale)[:, None]
            means = self.location[:, None, rows] + scale * cut(self.shape.means)
            return Mixture(cut(self.shape.weights), means, scale**2 * cut(self.shape.variances))

        batch, n = self.location.shape
        return Distributions(n, batch * self.shape.weights.shape[1], at)

    def posteriors(self, sample: Sample) -> Distributions:
        """Each unit's posterior."""
        prior = self.distributions()
        if not sample.observed:
            return prior

        def at(rows: slice) -> Mixture:
            errors = sample.errors.take(rows)
            return errors.update(prior.at(rows), sample.z[:, rows], sample.variance[rows])[0]

        width = max(prior.width, len(sample.z) * self.shape.weights.shape[1])
        return Distributions(sample.n, width, at)


@dataclass(frozen=True, eq=False)
class MixturePosterior(BayesPosterior):
    """The posterior under a `MixturePrior`."""

    prior: MixturePrior
    variances: Array

    @classmethod
    def under(cls, sample: Sample, prior: MixturePrior) -> "MixturePosterior":
        """Apply Bayes' rule. By Tweedie's formula, γ is the posterior variance over σ²."""
        posteriors = prior.posteriors(sample)
        mean, variance = posteriors.map(lambda at, _: np.stack([at.mean(), at.variance()]))
        prior_mean = prior.location + prior.scale * prior.shape.mean()
        return cls(sample, mean, prior_mean, variance / sample.variance, prior, variance)

    @property
    def prior_variance(self) -> Array:
        """The variance of the whole prior."""
        return self.prior.scale**2 * self.prior.shape.variance()

    @property
    def variance(self) -> Array:
        """The posterior variances."""
        return self.variances

    def distributions(self, variance: Array) -> Distributions:
        """Each unit's posterior, which has a variance of its own."""
        return self.prior.posteriors(self.sample)

    def priors(self) -> Distributions:
        """Each unit's prior."""
        return self.prior.distributions()

    def simulate(self, normals: Normals) -> Array:
        """Draw the effects, then the errors."""
        from scipy.special import ndtr

        uniforms = ndtr(normals())
        effects = self.priors().map(lambda prior, rows: prior.sample(uniforms[:, rows]))
        return self.sample.errors.simulate(effects, 0.0, self.sample.variance, normals)

    def given(self, z: Array) -> "MixturePosterior":
        """The posterior of other responses under the same prior."""
        return self.under(self.sample.with_responses(z), self.prior)

    def unobserved(self, sample: Sample) -> "MixturePosterior":
        """The prior."""
        return self.under(sample, self.prior)

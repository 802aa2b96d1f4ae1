"""What a rule says about each unit: estimates, and the distributions behind them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ebformula.numerics.arrays import Array
from ebformula.numerics.laws import Law, Mixture
from ebformula.sample import Sample


@dataclass(frozen=True, eq=False)
class Posterior:
    """The estimates of any rule. All arrays broadcast to (B, n).

    Attributes
    ----------
    sample : Sample
        The units that the estimates are for.
    mean : ndarray
        The estimates θ̂.
    prior_mean : ndarray
        The estimates that the units would get without their own z.
    gamma : ndarray
        ∂θ̂_i/∂z_i with the fitted prior held fixed.
    """

    sample: Sample
    mean: Array
    prior_mean: Array
    gamma: Array

    @property
    def prior_variance(self) -> Array | None:
        """A, where the rule has one."""
        return None

    @property
    def linear(self) -> "LinearPosterior | None":
        """The rule's linear form m + γ(z − m), which robust intervals need, if it has one."""
        return None

    def sure(self) -> Array:
        """mean[(θ̂ − z)² + σ²(2γ − 1)]: the (B,) risks, were the rule not tuned to these z."""
        misfit = (self.mean - self.sample.z) ** 2
        return (misfit + self.sample.variance * (2 * self.gamma - 1)).mean(axis=1)

    def unobserved(self, sample: Sample) -> "Posterior":
        """The same units, had they not been sampled."""
        return Posterior(sample, self.prior_mean, self.prior_mean, np.zeros((1, 1)))


@dataclass(frozen=True, eq=False)
class LinearPosterior(Posterior):
    """θ̂ = m + γ(z − m), where m and γ do not depend on the unit's own z."""

    @classmethod
    def of(cls, sample: Sample, prior_mean: Array, gamma: Array) -> "LinearPosterior":
        """Shrink each z towards its prior mean, with weight γ on z."""
        return cls(sample, _shrink(sample.z, prior_mean, gamma), prior_mean, gamma)

    @property
    def prior_variance(self) -> Array | None:
        """The A for which γ = A/(A + σ²)."""
        if not self.sample.observed:
            return None
        with np.errstate(divide="ignore"):
            return self.sample.variance * self.gamma / (1 - self.gamma)

    @property
    def linear(self) -> "LinearPosterior":
        """The rule itself."""
        return self

    def unobserved(self, sample: Sample) -> "Posterior":
        """The same units, had they not been sampled."""
        return LinearPosterior(sample, self.prior_mean, self.prior_mean, np.zeros((1, 1)))


class BayesPosterior(Posterior, ABC):
    """A true posterior."""

    @abstractmethod
    def law(self) -> Law:
        """The posterior distributions."""


class PriorPosterior(BayesPosterior):
    """The posterior under one fitted prior, which the bootstrap can draw from."""

    @property
    @abstractmethod
    def variance(self) -> Array:
        """The posterior variances."""

    @abstractmethod
    def prior_law(self) -> Law:
        """The prior distributions, component for component with `law`."""

    @abstractmethod
    def simulate(self, noise: Callable[[], Array]) -> Array:
        """Draw responses from the prior and the sampling errors; `noise` gives (R, n) normals."""

    @abstractmethod
    def given(self, z: Array) -> "PriorPosterior":
        """The posterior of other responses under the same prior."""


@dataclass(frozen=True, eq=False)
class NormalPosterior(LinearPosterior, PriorPosterior):
    """The posterior under θ_i ~ N(m_i, A_i), for which γ = A/(A + σ²)."""

    spread: Array

    @classmethod
    def under(cls, sample: Sample, prior_mean: Array, spread: Array) -> "NormalPosterior":
        """Shrink under the prior N(prior_mean, spread)."""
        gamma = spread / (spread + sample.variance)
        return cls(sample, _shrink(sample.z, prior_mean, gamma), prior_mean, gamma, spread)

    @property
    def prior_variance(self) -> Array:
        """A: (B, 1), or (B, n) where it varies."""
        return self.spread

    @property
    def variance(self) -> Array:
        """Aσ²/(A + σ²)."""
        return self.spread / (1 + self.spread / self.sample.variance)

    def law(self) -> Law:
        """The posterior distributions."""
        return Law.normal(self.mean, self.variance)

    def prior_law(self) -> Law:
        """The prior distributions."""
        return Law.normal(self.prior_mean, self.spread)

    def log_likelihood(self) -> Array:
        """The (B,) log marginal likelihoods."""
        total, residuals = self.spread + self.sample.variance, self.sample.z - self.prior_mean
        return -(np.log(2 * np.pi * total) + residuals**2 / total).sum(axis=1) / 2

    def simulate(self, noise: Callable[[], Array]) -> Array:
        """Draw from the marginal N(m, A + σ²)."""
        return self.prior_mean + np.sqrt(self.spread + self.sample.variance) * noise()

    def given(self, z: Array) -> "NormalPosterior":
        """The posterior of other responses under the same prior."""
        return self.under(self.sample.with_responses(z), self.prior_mean, self.spread)

    def unobserved(self, sample: Sample) -> "NormalPosterior":
        """The prior: an infinite σ² gives γ = 0."""
        return self.under(sample, self.prior_mean, self.spread)


@dataclass(frozen=True, eq=False)
class MixturePrior:
    """θ_i = location_i + scale_i·u_i, where u_i is a mixture of normals and atoms."""

    location: Array  # (B, n)
    scale: Array  # (B, n), or (1, 1)
    shape: Mixture  # its last axis has length n or 1

    def law(self) -> Law:
        """Each unit's prior."""

        def at(rows: slice) -> Mixture:
            def cut(values: Array) -> Array:
                return values if values.shape[-1] == 1 else values[..., rows]

            scale = cut(self.scale)[:, None]
            means = self.location[:, None, rows] + scale * cut(self.shape.means)
            return Mixture(cut(self.shape.weights), means, scale**2 * cut(self.shape.variances))

        batch, n = self.location.shape
        return Law(n, batch * self.shape.weights.shape[1], at)

    def posterior_law(self, sample: Sample) -> Law:
        """Each unit's posterior."""
        prior = self.law()
        if not sample.observed:
            return prior
        return Law(
            sample.n,
            max(prior.width, len(sample.z) * self.shape.weights.shape[1]),
            lambda rows: prior.at(rows).update(sample.z[:, rows], sample.variance[rows])[0],
        )

    def log_likelihood(self, sample: Sample) -> Array:
        """The (B,) log marginal likelihoods."""
        logs = self.law().map(
            lambda at, rows: at.update(sample.z[:, rows], sample.variance[rows])[1]
        )
        return logs.sum(axis=1)


@dataclass(frozen=True, eq=False)
class MixturePosterior(PriorPosterior):
    """The posterior under a `MixturePrior`."""

    prior: MixturePrior
    spread: Array  # the posterior variances

    @classmethod
    def under(cls, sample: Sample, prior: MixturePrior) -> "MixturePosterior":
        """Apply Bayes' rule. By Tweedie's formula, γ is the posterior variance over σ²."""
        law = prior.posterior_law(sample)
        mean, variance = law.map(lambda at, _: np.stack([at.mean(), at.variance()]))
        prior_mean = prior.location + prior.scale * prior.shape.mean()
        return cls(sample, mean, prior_mean, variance / sample.variance, prior, variance)

    @property
    def prior_variance(self) -> Array:
        """The variance of the whole prior."""
        return self.prior.scale**2 * self.prior.shape.variance()

    @property
    def variance(self) -> Array:
        """The posterior variances."""
        return self.spread

    def law(self) -> Law:
        """The posterior distributions."""
        return self.prior.posterior_law(self.sample)

    def prior_law(self) -> Law:
        """The prior distributions."""
        return self.prior.law()

    def simulate(self, noise: Callable[[], Array]) -> Array:
        """Draw the effects, then the errors."""
        from scipy.special import ndtr

        uniforms = ndtr(noise())
        effects = self.prior_law().map(lambda prior, rows: prior.sample(uniforms[:, rows]))
        return effects + np.sqrt(self.sample.variance) * noise()

    def given(self, z: Array) -> "MixturePosterior":
        """The posterior of other responses under the same prior."""
        return self.under(self.sample.with_responses(z), self.prior)

    def unobserved(self, sample: Sample) -> "MixturePosterior":
        """The prior."""
        return self.under(sample, self.prior)


def _shrink(z: Array, prior_mean: Array, gamma: Array) -> Array:
    return prior_mean + gamma * (z - prior_mean)

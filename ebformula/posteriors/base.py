"""Estimates, their linear form, and the posterior under a normal prior."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ebformula.numerics.arrays import Array
from ebformula.numerics.draws import Draws
from ebformula.numerics.mixtures import Distributions, Mixture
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

    @property
    def bayes(self) -> "BayesPosterior | None":
        """The rule as Bayes' rule under one prior, which the bootstrap can draw from, if it is."""
        return None

    @property
    def normal(self) -> "NormalPosterior | None":
        """The same, if that prior is normal."""
        return None

    def priors(self) -> Distributions | None:
        """Each unit's fitted prior, or None if the rule fits none."""
        return None

    def distributions(self, variance: Callable[[], Array]) -> Distributions:
        """Each unit's posterior. One with no shape of its own is normal, with this `variance`.

        That may need a bootstrap, so it is computed only if it is used.
        """
        return Distributions.normal(self.mean, variance())

    @property
    def secant(self) -> Array:
        """Cov(θ̂, z)/Var z with the prior held fixed: γ, unless z moves in steps as a count does."""
        return self.gamma

    def losses(self) -> Array:
        """(θ̂ − z)² + σ²(2γ − 1): unbiased for each squared error, were the rule not tuned."""
        sample = self.sample
        return sample.errors.unbiased_loss(sample.z, sample.variance, self.mean, self.secant)

    def sure(self) -> Array:
        """The (B,) means of `losses`, with any loss weights."""
        return self.sample.units.average(self.losses())

    def unobserved(self, sample: Sample) -> "Posterior":
        """The same units, had they not been sampled."""
        return Posterior(sample, self.prior_mean, self.prior_mean, np.zeros((1, 1)))


@dataclass(frozen=True, eq=False)
class LinearPosterior(Posterior):
    """θ̂ = m + γ(z − m), where m and γ do not depend on the unit's own z."""

    @classmethod
    def of(cls, sample: Sample, prior_mean: Array, gamma: Array) -> "LinearPosterior":
        """Shrink each z towards its prior mean, with weight γ on z."""
        return cls(sample, _shrunk(sample.z, prior_mean, gamma), prior_mean, gamma)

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


@dataclass(frozen=True, eq=False)
class RidgePosterior(LinearPosterior):
    """γ = A/(A + σ²), where A is a tuning constant and no prior is claimed."""

    A: Array

    @classmethod
    def under(cls, sample: Sample, prior_mean: Array, A: Array) -> Self:
        """Shrink as the prior N(prior_mean, A) would."""
        gamma = A + sample.variance
        np.divide(A, gamma, out=gamma)
        return cls(sample, _shrunk(sample.z, prior_mean, gamma), prior_mean, gamma, A)

    @property
    def prior_variance(self) -> Array:
        """A: (B, 1), or (B, n) where it varies."""
        return self.A

    def unobserved(self, sample: Sample) -> Self:
        """The prior mean: an infinite σ² gives γ = 0."""
        return self.under(sample, self.prior_mean, self.A)


class BayesPosterior(Posterior, ABC):
    """The posterior under one fitted prior."""

    @property
    def bayes(self) -> "BayesPosterior":
        """The posterior itself."""
        return self

    @property
    @abstractmethod
    def variance(self) -> Array:
        """The posterior variances."""

    @abstractmethod
    def priors(self) -> Distributions:
        """Each unit's prior, component for component with `distributions`."""

    def fitted_priors(self) -> Distributions:
        """The same as they were fitted: without any guarding tail, and for counts on the link."""
        return self.priors()

    @abstractmethod
    def simulate(self, draws: Draws) -> Array:
        """Draw responses from the prior and the error model."""

    @abstractmethod
    def given(self, z: Array) -> "BayesPosterior":
        """The posterior of other responses under the same prior."""

    def log_likelihood(self) -> Array:
        """The (B,) log marginal likelihoods."""
        sample = self.sample

        def densities(prior: Mixture, rows: slice) -> Array:
            errors = sample.errors.take(rows)
            return errors.update(prior, sample.z[:, rows], sample.variance[rows])[1]

        return self.priors().map(densities, cost=4).sum(axis=1)


@dataclass(frozen=True, eq=False)
class NormalPosterior(RidgePosterior, BayesPosterior):
    """The posterior under θ_i ~ N(m_i, A_i). `under(sample, m, A)` makes one."""

    @property
    def normal(self) -> "NormalPosterior":
        """The posterior itself."""
        return self

    @property
    def variance(self) -> Array:
        """Aσ²/(A + σ²)."""
        return self.A / (1 + self.A / self.sample.variance)

    def priors(self) -> Distributions:
        """N(m, A) for each unit."""
        return Distributions.normal(np.broadcast_to(self.prior_mean, self.mean.shape), self.A)

    def simulate(self, draws: Draws) -> Array:
        """Draw from the marginal law of z."""
        return self.sample.errors.simulate(self.prior_mean, self.A, self.sample.variance, draws)

    def given(self, z: Array) -> "NormalPosterior":
        """The posterior of other responses under the same prior."""
        return self.under(self.sample.with_responses(z), self.prior_mean, self.A)


def _shrunk(z: Array, prior_mean: Array, gamma: Array) -> Array:
    """m + γ(z − m), in one new array."""
    shape = np.broadcast_shapes(z.shape, np.shape(prior_mean), np.shape(gamma))
    mean = np.subtract(z, prior_mean, out=np.empty(shape))
    mean *= gamma
    mean += prior_mean
    return mean

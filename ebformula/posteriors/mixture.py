"""Priors that are mixtures of normals and atoms, and the posteriors under them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ebformula.numerics.arrays import Array
from ebformula.numerics.draws import Draws
from ebformula.numerics.mixtures import Distributions, Mixture
from ebformula.posteriors.base import BayesPosterior
from ebformula.sample import Sample

# The tail's components, each four times as wide as the last and 64 times as rare, like Student's
# law on 3 degrees of freedom.
_TAIL_WIDTHS = 6 * 4.0 ** np.arange(5)[:, None]
_TAIL_SHARES = 64.0 ** -np.arange(5)[:, None] * (1 - 1 / 64) / (1 - 64.0**-5)


STANDARD_NORMAL = Mixture(np.ones((1, 1, 1)), np.zeros((1, 1, 1)), np.ones((1, 1, 1)))


@dataclass(frozen=True, eq=False)
class Tail:
    """A heavy tail of weight about 1/n, so that no prior rules out what it has not seen."""

    weight: float
    unit: Array  # (B, 1) or (B, n): the square of an ordinary distance from the prior mean
    reach: Array  # (B, 1): the least variance of the widest component

    @classmethod
    def beyond(cls, sample: Sample, residuals: Array, A: Array | None = None) -> "Tail":
        """The tail of these units. Without an A, the median residual gives one."""
        typical, squares = np.median(sample.variance), residuals**2
        if A is None:
            A = np.maximum(np.median(squares, axis=1, keepdims=True) / 0.455 - typical, 0)
        reach = np.maximum(squares.max(axis=1, keepdims=True), 1e4 * sample.variance.max())
        return cls(tail_weight(sample.n), A + typical, reach)

    def at(self, centre: Array, rows: slice) -> Mixture:
        """Some units' tails, about their (B, m) centres, with weights that sum to one."""
        variances = _TAIL_WIDTHS**2 * _cut(self.unit, rows)[:, None]
        variances[:, -1] = np.maximum(variances[:, -1], self.reach)
        return Mixture(_TAIL_SHARES[None], centre[:, None], variances)

    def log_density(self, residuals: Array, variance: Array) -> Array:
        """Of the residuals, weight included: Student's closed form, which the mixture follows."""
        square = 3 * _TAIL_WIDTHS[0] ** 2 * self.unit + 3 * variance
        return np.log(2 * self.weight / np.pi / np.sqrt(square)) - 2 * np.log1p(
            residuals**2 / square
        )


def tail_weight(n: int) -> float:
    """A quarter of one unit, and less among a few, where a tail costs the most."""
    return 0.25 / (n + 10)


def _cut(values: Array, rows: slice) -> Array:
    return values if values.shape[-1] == 1 else values[..., rows]


@dataclass(frozen=True, eq=False)
class MixturePrior:
    """θ_i = location_i + scale_i·u_i, where u_i is a mixture of normals and atoms.

    Attributes
    ----------
    location : ndarray, (B, n)
    scale : ndarray, (B, n) or (1, 1)
    shape : Mixture
        The law of u. Its last axis has length n or 1.
    tail : Tail, optional
        A guard, which enters Bayes' rule but is no part of what was fitted or is simulated.
    """

    location: Array
    scale: Array
    shape: Mixture
    tail: Tail | None = None

    def distributions(self, with_tail: bool) -> Distributions:
        """Each unit's prior."""
        tail = self.tail if with_tail else None

        def at(rows: slice) -> Mixture:
            scale, centre = _cut(self.scale, rows)[:, None], self.location[:, rows]
            means = centre[:, None] + scale * _cut(self.shape.means, rows)
            variances = scale**2 * _cut(self.shape.variances, rows)
            body = Mixture(_cut(self.shape.weights, rows), means, variances)
            return body if tail is None else body.joined(tail.at(centre, rows), tail.weight)

        batch, n = self.location.shape
        count = self.shape.weights.shape[1] + (tail is not None) * len(_TAIL_WIDTHS)
        return Distributions(n, batch * count, at)

    def take(self, rows: slice) -> "MixturePrior":
        """The prior of some units, which must share its shape."""
        tail = self.tail and replace(self.tail, unit=_cut(self.tail.unit, rows))
        return replace(
            self, location=self.location[:, rows], scale=_cut(self.scale, rows), tail=tail
        )

    def draw(self, draws: Draws) -> Array:
        """Effects from the prior, without its tail."""
        scores, body = draws.normal(), self.distributions(with_tail=False)
        return body.map(lambda prior, rows: prior.sample(scores[:, rows]))

    def posteriors(self, sample: Sample) -> Distributions:
        """Each unit's posterior."""
        prior = self.distributions(with_tail=sample.observed)
        if not sample.observed:
            return prior

        def at(rows: slice) -> Mixture:
            errors = sample.errors.take(rows)
            return errors.update(prior.at(rows), sample.z[:, rows], sample.variance[rows])[0]

        width = prior.width * max(len(sample.z) // len(self.location), 1)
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

    def distributions(self, variance: Callable[[], Array]) -> Distributions:
        """Each unit's posterior, which has a variance of its own."""
        return self.prior.posteriors(self.sample)

    def priors(self) -> Distributions:
        """Each unit's prior."""
        return self.prior.distributions(with_tail=self.sample.observed)

    def fitted_priors(self) -> Distributions:
        """The same, without the tail."""
        return self.prior.distributions(with_tail=False)

    def simulate(self, draws: Draws) -> Array:
        """Draw the effects, then the errors."""
        effects = self.prior.draw(draws)
        return self.sample.errors.simulate(effects, 0.0, self.sample.variance, draws)

    def given(self, z: Array) -> "MixturePosterior":
        """The posterior of other responses under the same prior."""
        return MixturePosterior.under(self.sample.with_responses(z), self.prior)

    def unobserved(self, sample: Sample) -> "MixturePosterior":
        """The prior."""
        return MixturePosterior.under(sample, self.prior)

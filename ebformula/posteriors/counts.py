"""The posterior of a rate, from a count and a mixture of normals on the link scale."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebformula.error_models.trials import Trials
from ebformula.numerics.arrays import Array, pieces
from ebformula.numerics.draws import Draws
from ebformula.numerics.mixtures import Distributions, Mixture
from ebformula.numerics.quadrature import CELLS, LinkPosterior, node_count
from ebformula.posteriors.base import BayesPosterior, NormalPosterior
from ebformula.posteriors.mixture import MixturePrior
from ebformula.sample import Sample

# On the link scale one wide component is tail enough: it reaches rates a thousand times the usual.
_TAIL_VARIANCE = 4.0
_OVERLAP = 0.36  # a cell's variance over its squared width, at which the sum is smooth
_LEAST_A = 1e-8  # gives an atom a width, so that it can be cut into cells


def trials_of(sample: Sample) -> Trials:
    """Those of a sample that is known to hold counts."""
    assert sample.errors.counts is not None
    return sample.errors.counts


@dataclass(frozen=True, eq=False)
class RateMoments:
    """(B, n) posterior moments of the rate λ."""

    mean: Array
    second: Array  # central, as is the third
    third: Array
    with_link: Array  # Cov(λ, t)
    log_density: Array  # of the count, without the family's constant

    @classmethod
    def of(cls, sample: Sample, prior: MixturePrior, z: Array | None) -> "RateMoments":
        """Given these rates; or the prior's, given none."""
        found = np.empty((5, max(len(prior.location), 0 if z is None else len(z)), sample.n))
        for rows, mixture, links, count in _components(sample, prior, z, cost=1):
            points, weights, logs = links.weights(count)
            shares, found[4][:, rows] = _shares(mixture, logs, found[0][:, rows].shape)
            shape = (count, *shares.shape)
            points, weights = points.reshape(shape), weights.reshape(shape)
            if shares.shape[1] > 1:
                weights *= shares
            rates = links.family.rate(points)
            found[0][:, rows] = mean = np.einsum("qbjm,qbjm->bm", weights, rates)
            rates -= mean[:, None]
            weights *= rates
            points -= points[count // 2, :, :1]
            found[1][:, rows] = np.einsum("qbjm,qbjm->bm", weights, rates)
            found[2][:, rows] = np.einsum("qbjm,qbjm,qbjm->bm", weights, rates, rates)
            found[3][:, rows] = np.einsum("qbjm,qbjm->bm", weights, points)
        return cls(*found)

    def trial_variance(self, trials: Trials) -> Array:
        """E λ(1 − λ), or E λ."""
        variance = trials.family.variance(self.mean) - self.second / trials.family.largest_rate
        return np.maximum(variance, 1e-300)


def _components(
    sample: Sample, prior: MixturePrior, z: Array | None, cost: int, least: float = 0.0
) -> Iterator[tuple[slice, Mixture, LinkPosterior, int]]:
    """For a few rows at a time: the prior, each component's posterior, and the nodes it needs."""
    trials, body = trials_of(sample), prior.distributions(with_tail=False)
    tail = prior.tail if z is not None and sample.observed else None
    widest = float(np.max(prior.scale**2) * np.max(prior.shape.variances))
    count = node_count(widest + _TAIL_VARIANCE / 4 * (tail is not None))
    batch = 1 if z is None else max(len(z) // len(prior.location), 1)
    for rows in pieces(sample.n, 2 * max(count, cost) * body.width * batch):
        mixture, size = body.at(rows), trials.size[rows] * (z is not None)
        if tail is not None:
            wide = np.full((1, 1, 1), widest + _TAIL_VARIANCE)
            far = Mixture(np.ones((1, 1, 1)), prior.location[:, None, rows], wide)
            mixture = mixture.joined(far, tail.weight)
        y = size if z is None else (z[:, rows] * size)[:, None]
        means, A = mixture.means + trials.offset[rows], np.maximum(mixture.variances, least)
        yield rows, mixture, LinkPosterior.of(trials.family, y, size, means, A), count


def _shares(prior: Mixture, logs: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The (B, J, m) posterior weights of the components, and the (B, m) log densities."""
    logs = logs.reshape(shape[0], -1, shape[1]) + np.log(np.maximum(prior.weights, 1e-300))
    peak = logs.max(axis=1, keepdims=True)
    shares = np.exp(logs - peak)
    total = shares.sum(axis=1, keepdims=True)
    return shares / total, (peak + np.log(total))[:, 0]


@dataclass(frozen=True, eq=False)
class CountPosterior(BayesPosterior):
    """Estimates, γ and variances are on the scale of the rates; the prior is on the link scale."""

    prior: MixturePrior
    before: RateMoments
    after: RateMoments

    @classmethod
    def under(
        cls, sample: Sample, prior: MixturePrior, before: RateMoments | None = None
    ) -> "CountPosterior":
        """Apply Bayes' rule. γ is size·Cov(λ, t), which is Tweedie's formula for counts."""
        trials, before = trials_of(sample), before or RateMoments.of(sample, prior, None)
        after = RateMoments.of(sample, prior, sample.z) if sample.observed else before
        gamma = trials.seen + (1 - trials.seen) * trials.size * np.maximum(after.with_link, 0)
        return cls(
            sample, trials.target(sample.z, after.mean), before.mean, gamma, prior, before, after
        )

    @property
    def prior_variance(self) -> Array:
        """A, on the link scale."""
        return self.prior.scale**2 * self.prior.shape.variance()

    @property
    def variance(self) -> Array:
        """The posterior variances of θ."""
        trials = trials_of(self.sample)
        unseen = trials.unseen_variance(self.after.trial_variance(trials))
        return (1 - trials.seen) ** 2 * self.after.second + unseen

    @cached_property
    def normal(self) -> NormalPosterior | None:
        """Under a normal prior on the link, the normal model of the rates with the same moments."""
        if self.prior.shape.weights.shape[1] > 1 or self.prior.shape.means.any():
            return None
        sample, trials = self.sample, trials_of(self.sample)
        if sample.observed:
            variance = self.before.trial_variance(trials)[0] / trials.size
            sample = sample.with_errors(variance, sample.errors)
        return NormalPosterior.under(sample, self.before.mean, self.before.second)

    @cached_property
    def secant(self) -> Array:
        """From the estimates at one event fewer, and one more."""
        z, trials = self.sample.z, trials_of(self.sample)
        return trials.secant(z, self.mean, lambda other: self.given(other).mean)

    def distributions(self, variance: Callable[[], Array]) -> Distributions:
        """Each unit's posterior, stretched on the link scale to have about this variance."""
        trials = trials_of(self.sample)
        if self.prior.shape.weights.shape[1] > 1:
            return self._in_cells(self.prior, self.sample.z, np.ones((1, self.sample.n)))
        lacking = np.maximum(variance() - self.variance, 0) / np.maximum(1 - trials.seen, 1e-9) ** 2
        slope = np.maximum(trials.family.variance(self.after.mean), 1e-150)
        own = np.maximum(np.log1p(self.after.second / slope**2), _LEAST_A)
        wanted = np.log1p((self.after.second + lacking) / slope**2)
        return self._in_cells(self.prior, self.sample.z, np.sqrt(np.maximum(wanted / own, 1)))

    def priors(self) -> Distributions:
        """Each unit's prior for its rate."""
        return self._in_cells(self.prior, None, np.ones((1, self.sample.n)))

    def fitted_priors(self) -> Distributions:
        """Each unit's prior for its link, less any offset."""
        return self.prior.distributions(with_tail=False)

    def _in_cells(self, prior: MixturePrior, z: Array | None, stretch: Array) -> Distributions:
        """A narrow normal for each cell of each component, drawn in so as to keep the variance."""

        def at(rows: slice) -> Mixture:
            sample, own = self.sample.take(rows), None if z is None else z[:, rows]
            trials, parts = trials_of(sample), []
            for part, mixture, links, count in _components(
                sample, prior.take(rows), own, CELLS, _LEAST_A
            ):
                shares = _shares(mixture, links.weights(count)[2], (1, part.stop - part.start))[0]
                centres, weights, width = links.cells()
                middle = (weights * centres).sum(axis=0)
                spread = (weights * (centres - middle) ** 2).sum(axis=0)
                drawn = np.sqrt(1 - _OVERLAP * width**2 / np.maximum(spread, _OVERLAP * width**2))
                factor = np.broadcast_to(stretch[:, None, rows][..., part], shares.shape).ravel()
                rates = trials.family.rate(middle + factor * drawn * (centres - middle))
                variances = _OVERLAP * (factor * width * trials.family.variance(rates)) ** 2
                each = weights * shares.ravel(), rates, variances
                parts.append(np.reshape(each, (3, 1, -1, shares.shape[-1])))
            weights, rates, variances = np.concatenate(parts, axis=-1)
            if own is None:
                return Mixture(weights, rates, variances)
            unseen = trials.unseen_variance(trials.family.variance(rates))
            return Mixture(
                weights, trials.target(own, rates), (1 - trials.seen) ** 2 * variances + unseen
            )

        return Distributions(self.sample.n, CELLS * (prior.shape.weights.shape[1] + 1), at)

    def simulate(self, draws: Draws) -> Array:
        """Draw the links, then the counts."""
        return self.sample.errors.simulate(self.prior.draw(draws), 0.0, self.sample.variance, draws)

    def given(self, z: Array) -> "CountPosterior":
        """The posterior of other rates under the same prior."""
        return self.under(self.sample.with_responses(z), self.prior, self.before)

    def log_likelihood(self) -> Array:
        """The (B,) log marginal likelihoods."""
        trials = trials_of(self.sample)
        constant = trials.family.log_constant(trials.events(self.sample.z), trials.size)
        return (self.after.log_density + constant).sum(axis=1)

    def unobserved(self, sample: Sample) -> "CountPosterior":
        """The prior."""
        return self.under(sample, self.prior, self.before)

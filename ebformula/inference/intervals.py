"""Intervals for the units' true values, on the scale that was fitted."""

from dataclasses import dataclass

import numpy as np

from ebformula.inference.critical import inflation
from ebformula.numerics.arrays import Array, in_pieces
from ebformula.numerics.mixtures import Distributions, Mixture, normal_quantile
from ebformula.posteriors.base import LinearPosterior, Posterior

KINDS = ("robust", "normal", "credible")

# Σγ² at which the second moment is known to 20%. Until then, intervals need the slack of having
# no bound on the kurtosis.
_KURTOSIS_FROM = 50
_MOST_BANDS = 8
_CLEAR = 2.5  # standard errors


@dataclass(frozen=True)
class EffectMoments:
    """The moments of θ − m that robust intervals rest on. No shape is assumed for its law."""

    shift: float  # E(θ − m)², less the normal model's A
    floor: float  # the least that the data allow us to take for E(θ − m)²
    kurtosis: float
    edges: Array  # (K − 1,) the σ² that divide the units into bands
    excess: Array  # (K,) how far each band's (z − m)² clearly exceeds its expectation, as a share

    @classmethod
    def estimate(
        cls, rule: LinearPosterior, A: Array, mean_variance: Array, exchangeable: bool
    ) -> "EffectMoments":
        """Estimate them from the rule's residuals, weighted as the normal model's A says.

        The kurtosis is bounded only if the effects look `exchangeable`: otherwise the units that
        are shrunk most may not share the moments of the rest.
        """
        variance, squares = rule.sample.variance, (rule.sample.z - rule.prior_mean) ** 2
        weights = 1 / (A + variance)
        total = weights.sum()
        # Fitting m has taken about its own variance out of the residuals.
        fitted = np.minimum(mean_variance, A + variance)
        shift = float(np.sum(weights * (squares + fitted) - 1) / total)
        # The first floor is the paper's. It falls like 1/n, so at large n a quarter of the
        # estimate's standard error takes over.
        noise = weights * variance
        floor = float(
            max(2 * np.sum(noise**2) / noise.sum(), np.sqrt(2 * len(variance)) / 4) / total
        )
        second = np.maximum(A + shift, floor)
        expected = np.maximum(A + shift, floor) + variance + fitted
        edges, excess = _excess_by_band(variance, (squares / expected)[0])
        exchangeable = exchangeable and not excess.any()
        kurtosis = _kurtosis_bound(squares, variance, second) if exchangeable else np.inf
        return cls(shift, floor, kurtosis, edges, excess)

    def half_length(
        self, rule: LinearPosterior, A: Array, mean_variance: Array, alpha: float
    ) -> Array:
        """γσ·cva(b²μ₂/γ²σ²), in a form that holds at γ = 0 too."""
        # A prior mean may fit the sampled units well through their σ, which the others lack.
        shift = self.shift if rule.sample.observed else max(self.shift, 0)
        ratio = inflation(self.kurtosis, alpha)

        def half(gamma: Array, variance: Array, A: Array, mean_variance: Array) -> Array:
            second = np.maximum(A + shift, self.floor) + mean_variance
            if self.excess.any() and rule.sample.observed:
                second = second + self.excess[np.searchsorted(self.edges, variance)] * (
                    second + variance
                )
            bias = (1 - gamma) ** 2 * second
            noise = gamma**2 * variance
            with np.errstate(divide="ignore"):
                return np.sqrt(bias + noise) * ratio(bias / noise)

        variance = rule.sample.variance if rule.sample.observed else np.zeros(1)
        return in_pieces(half, rule.gamma, variance, A, mean_variance)


def _excess_by_band(variance: Array, ratios: Array) -> tuple[Array, Array]:
    """Bands of σ², and by how much the mean ratio in each exceeds 1, where it clearly does.

    The overall moment is weighted towards the precise units, and may not hold for the rest.
    """
    count = int(np.clip(len(variance) ** 0.5 / 2, 1, _MOST_BANDS))
    some = variance if len(variance) < 10**5 else np.sort(variance[:: len(variance) // 10**4])
    edges = np.unique(np.quantile(some, np.arange(1, count) / count, method="lower")) * (1 + 1e-9)
    band = np.searchsorted(edges, variance)
    sizes = np.maximum(np.bincount(band, minlength=len(edges) + 1), 1)
    excess = np.bincount(band, ratios - 1, minlength=len(sizes)) / sizes
    return edges, np.where(excess > _CLEAR * np.sqrt(2 / sizes), excess, 0)


def tangent_half_length(posterior: Posterior, mse: Array, alpha: float) -> Array:
    """The robust half-length of the linear rule that has each unit's own slope and MSE."""
    variance = posterior.sample.variance if posterior.sample.observed else 0.0
    noise = np.minimum(posterior.gamma**2 * variance, mse)
    with np.errstate(divide="ignore"):
        return np.sqrt(mse) * inflation(np.inf, alpha)(mse / noise - 1)


def _kurtosis_bound(squares: Array, variance: Array, second: Array) -> float:
    """Three, plus the fourth cumulant at two standard errors above its estimate."""
    gamma = second / (second + variance)
    if np.sum(gamma**2) < _KURTOSIS_FROM:
        return np.inf
    standardised = squares / (second + variance)
    scores, information = gamma**2 * (standardised * (standardised - 6) + 3), np.sum(gamma**4)
    error = np.sqrt(max(np.sum(scores**2), 24 * information))
    bound = 3 + max(scores.sum() + 2 * error, 0) / information
    # Rounded up to a grid, so that tables of critical values are reused.
    return float(2 ** (np.ceil(8 * np.log2(bound)) / 8)) if bound < 200 else np.inf


def credible_interval(law: Distributions, alpha: float) -> Array:
    """The equal-tailed interval of each unit's law, as (2, n)."""

    def ends(mixture: Mixture, _: slice) -> Array:
        return np.vstack(
            [-_upper_end(mixture.reflect(), alpha / 2), _upper_end(mixture, alpha / 2)]
        )

    return law.map(ends)


def _upper_end(mixture: Mixture, tail: float) -> Array:
    """The least c with P(θ > c) ≤ tail, by bisection between the components' own."""
    own = mixture.means + normal_quantile(2 * tail) * np.sqrt(mixture.variances)
    reach = np.sqrt(mixture.variance() / tail)
    low = np.maximum(own.min(axis=1), mixture.mean() - reach)
    high = np.minimum(own.max(axis=1), mixture.mean() + reach)
    for _ in range(40 if own.shape[1] > 1 else 0):
        middle = (low + high) / 2
        enough = (mixture.weights * mixture.above(middle[:, None])).sum(axis=1) <= tail
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return high


def variance_se(total: Array) -> float:
    """The standard error of an efficient estimate of A, given each unit's A + σ²."""
    return float(total.min() * np.sqrt(2 / np.sum((total.min() / total) ** 2)))

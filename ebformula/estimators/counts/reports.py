"""Intervals, residuals and γ for counts under any normal prior on the link scale."""

import numpy as np

from ebformula.numerics.arrays import Array, pieces
from ebformula.numerics.glmm import LARGEST_A
from ebformula.numerics.mixtures import normal_quantile
from ebformula.numerics.quadrature import CELLS, LinkPosterior
from ebformula.posteriors.counts import CountPosterior, trials_of

UPPER = 1.645  # standard errors above A, at which intervals must still hold


def widest_interval(
    posterior: CountPosterior, means: Array, variances: Array, alpha: float
) -> Array:
    """The (2, n) intervals that hold the credible ones under two priors, given as (2, n) arrays."""
    sample, trials = posterior.sample, trials_of(posterior.sample)
    y, means = trials.events(sample.z), means + trials.offset
    links = np.empty((2, 2, sample.n))
    for part in pieces(sample.n, 4 * CELLS):
        both = (
            y[:, part],
            trials.size[part],
            means[:, part],
            np.minimum(variances[:, part], 4 * LARGEST_A),
        )
        found = LinkPosterior.of(trials.family, *both).quantiles([alpha / 2, 1 - alpha / 2])
        links[..., part] = found.reshape(2, 2, -1)
    ends = trials.family.rate(np.stack([links[0].min(axis=0), links[1].max(axis=0)]))
    if np.isinf(trials.population).all():
        return ends
    rate = posterior.after.mean
    unseen = trials.unseen_variance(
        np.maximum(trials.family.variance(ends), trials.family.variance(rate))
    )
    half = np.hypot((1 - trials.seen) * (ends - rate), normal_quantile(alpha) * np.sqrt(unseen))
    return trials.feasible(sample.z, posterior.mean + np.array([[-1], [1]]) * half)


def deviance_residuals(posterior: CountPosterior) -> Array:
    """Signed roots of the deviance at each unit's mode, the prior's share included."""
    from scipy.special import xlogy

    trials, A = trials_of(posterior.sample), posterior.prior_variance
    y, size, family = trials.events(posterior.sample.z[0]), trials.size, trials.family
    links = LinkPosterior.of(family, y, size, posterior.prior.location + trials.offset, A)
    expected = np.maximum(size * family.rate(links.mode), 1e-300)
    deviance = xlogy(y, y / expected) - (y - expected)
    if family.largest_rate == 1:
        misses = np.maximum(size - y, 0)
        deviance += xlogy(misses, misses / (size * family.rate(-links.mode))) + y - expected
    deviance += links.A * (y - expected) ** 2 / 2
    return np.sign(y - expected) * np.sqrt(2 * np.maximum(deviance, 0))


def linear_gamma(posterior: CountPosterior, variance: Array) -> Array:
    """The best linear rule's γ at each σ², averaged over the units."""
    sample = posterior.sample
    before, some = posterior.before, sample.order[:: -(-sample.n // 100)]
    trials = trials_of(sample)
    own = (before.trial_variance(trials)[0] / trials.size / sample.variance)[some]
    signal = before.second[0, some]
    return np.mean(signal / (signal + own * variance[:, None]), axis=1)

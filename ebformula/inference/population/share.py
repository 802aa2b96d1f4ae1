"""The share of the true values above a threshold, without assuming that their law is normal.

The standardised effect u has a law on a grid of narrow normals, whose log weights are the normal
law's plus a smooth curve (Efron 2016), and whose place and spread move with the unit's precision.
Noise hides fine detail, so the curve has a prior, and what stays unknown enters the error.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebformula.inference.decisions import on_fitted_scale
from ebformula.inference.population.direct import resolved, standardised
from ebformula.inference.population.moments import Moments
from ebformula.layout import Status
from ebformula.numerics.arrays import Array, Indices
from ebformula.numerics.ascent import ascend
from ebformula.numerics.mixtures import Distributions, Mixture
from ebformula.posteriors.counts import CountPosterior
from ebformula.posteriors.mixture import MixturePosterior, MixturePrior

_STEPS = 0.4 * np.arange(-17, 18)
_PLACES = 3 * np.sinh(_STEPS / 3)  # evenly spaced near the centre, and out to 14
_WIDTHS = 0.6 * np.gradient(_PLACES)
_GRID = Mixture(
    np.full((1, len(_STEPS), 1), 1 / len(_STEPS)),
    _PLACES[None, :, None],
    _WIDTHS[None, :, None] ** 2,
)
_BODY = 3.0  # beyond it the tails fall only as a Laplace law's, so that far units are no surprise
_HELD = np.clip(_PLACES, -_BODY, _BODY)
_SQUARES = _HELD * (_PLACES - _HELD / 2)
_BASE = np.log(_WIDTHS) - _SQUARES
# The prior standard deviations of the curve, and of the terms that move the law.
_CURVE_SD, _CURVE_LENGTH, _MOVE_SD = 2.0, 0.7, 2.0
_MOST_UNITS = 20_000  # an even sample of more; the shape, not their number, then sets the error


def _curves() -> Array:
    """(K, J) independent parts of a Gaussian process on the grid."""
    kernel = np.exp(-(((_STEPS[:, None] - _STEPS) / _CURVE_LENGTH) ** 2) / 2)
    sizes, axes = np.linalg.eigh(kernel)
    return (_CURVE_SD * axes[:, sizes > 1e-3] * np.sqrt(sizes[sizes > 1e-3])).T


@dataclass(frozen=True, eq=False)
class Shares:
    """The fitted law of the units that `moments` describes."""

    moments: Moments

    def above(self, threshold: float) -> tuple[float, float]:
        """The share, and its standard error."""
        direct, rows, weights = self.moments.direct, self.moments.rows, self.moments.weights
        estimates, (own, places) = direct.estimates, self._units
        cut = on_fitted_scale(estimates, threshold)
        # An exact row is counted as it is. The fitted rows stand in for any without covariates.
        others = np.flatnonzero(estimates.layout.status[rows] == Status.EXACT)
        stakes = weights[own] * (1 - weights[others].sum()) / weights[own].sum()
        stakes = np.append(stakes, weights[others])
        levels = cut - estimates.layout.subsets[0].offset[places]

        def terms(shift: float) -> tuple[Array, float, float]:
            logs, beyond = _by_place(self._posteriors(shift), levels)
            chances, influence, unknown = self._law.functional(logs, beyond, stakes[: len(own)])
            chances = np.append(chances, direct.z[rows[others]] > threshold)
            share = float(stakes @ chances)
            return stakes * (chances - share) + np.pad(influence, (0, len(others))), share, unknown

        influence, share, unknown = terms(0.0)
        variance = influence @ influence + unknown
        if estimates.analysis.fit.sample.errors.covariance is not None:
            slopes = (terms(0.01)[0] - influence)[: len(own)] / np.sqrt(direct.noise[rows[own]])
            common = direct.common_variance(rows[own], slopes[None] / 0.01, np.zeros(1))
            variance += max(common[0, 0], 0)
        return float(np.clip(share, 0, 1)), float(variance**0.5)

    @cached_property
    def _fitted(self) -> tuple[Indices, Indices]:
        """The places of the fitted rows among those described, and in the sample."""
        rows, fitted = self.moments.rows, self.moments.direct.fitted
        return np.intersect1d(rows, fitted, assume_unique=True, return_indices=True)[1:]

    @cached_property
    def _units(self) -> tuple[Indices, Indices]:
        """The same for those that are used."""
        own, places = self._fitted
        order = np.argsort(self.moments.direct.model.sample.place[places])
        some = order[:: len(order) // _MOST_UNITS + 1]
        return own[some], places[some]

    @cached_property
    def _prior(self) -> MixturePrior:
        """The grid, about each unit's prior mean and any line in its size, and scaled by its A."""
        model, (own, places) = self.moments.direct.model, self._units
        bayes, linear = model.posterior().bayes, model.linearised().posterior()
        assert bayes is not None
        mean, A = bayes.fitted_priors().map(lambda at, _: np.stack([at.mean(), at.variance()]))
        root = (A + linear.sample.variance)[0, places] ** -0.5
        terms = np.vstack([np.ones(len(own)), self.moments.sizes[:, own]])
        residuals = (linear.sample.z - linear.prior_mean)[0, places]
        line = np.linalg.lstsq((terms * root).T, residuals * root, rcond=None)[0] @ terms
        left = np.maximum(A - np.average(line**2, weights=root**4), 0)
        scale = np.sqrt(resolved(left, linear.sample.variance))
        return MixturePrior(mean[:, places] + line, scale[:, places], _GRID)

    def _posteriors(self, shift: float) -> Distributions:
        """Under equal weights on the grid, with z moved by so many standard errors."""
        sample = self.moments.direct.model.sample.take(self._units[1])
        sample = sample.with_responses(sample.z + shift * np.sqrt(sample.variance))
        kind = CountPosterior if sample.errors.counts else MixturePosterior
        return kind.under(sample, self._prior).distributions(lambda: sample.variance)

    @cached_property
    def _law(self) -> "_Law":
        own, curves = self._units[0], _curves()
        trend = standardised([self.moments.direct.trend[self.moments.rows[own]]], np.ones(len(own)))
        traits = np.vstack([np.ones(len(own)), self.moments.sizes[:, own], trend])
        traits = np.clip(traits, -4, 4)
        bends = traits[1:] ** 2 / 2
        of_units = np.vstack([traits, bends, traits, np.ones((len(curves), len(own)))])
        moves = [_PLACES] * (len(traits) + len(bends)) + [_SQUARES / 2] * len(traits)
        law = _Law(of_units, np.vstack([_MOVE_SD * np.array(moves), curves]), np.zeros(0))
        return law.fitted(_by_place(self._posteriors(0.0), np.zeros(len(own)))[0])


def _by_place(posteriors: Distributions, levels: Array) -> Array:
    """Each unit's log-likelihood at each place on the grid, and P(θ > level) there: (2, J, n)."""

    def piece(mixture: Mixture, rows: slice) -> Array:
        both = np.stack([mixture.weights, mixture.weights * mixture.above(levels[rows])])
        whole, above = both.reshape(2, -1, len(_PLACES), both.shape[-1]).sum(axis=1)
        whole = np.maximum(whole, 1e-300)
        return np.stack([np.log(whole), above / whole])

    return posteriors.map(piece, cost=4)


@dataclass(frozen=True, eq=False)
class _Law:
    """Log weights Σ_k α_k·of_units[k, i]·of_places[k, j], where α is standard normal."""

    of_units: Array  # (K, n)
    of_places: Array  # (K, J)
    alpha: Array  # (K,)

    def fitted(self, logs: Array) -> "_Law":
        """The law at the posterior mode of α."""

        def objective(alpha: Array, _: Indices) -> tuple[Array, Array]:
            value, scores, _posterior = self._scores(alpha[0], logs)
            step = np.linalg.solve(_information(scores), scores.sum(axis=1) - alpha[0])
            return np.array([value - alpha[0] @ alpha[0] / 2]), step[None]

        alpha = ascend(objective, np.zeros((1, len(self.of_units))), tolerance=1e-4)[0][0]
        return _Law(self.of_units, self.of_places, alpha)

    def functional(self, logs: Array, values: Array, weights: Array) -> tuple[Array, Array, float]:
        """Each unit's posterior mean of (J, n) values, and two parts of their sum's error.

        Those are each unit's effect through α, and the variance that is left from α's prior.
        """
        _, scores, posterior = self._scores(self.alpha, logs)
        means = (posterior * values).sum(axis=0)
        slopes = (self.of_units * (self.of_places @ (posterior * (values - means)))) @ weights
        reach = np.linalg.solve(_information(scores), slopes)
        return means, reach @ scores, float(reach @ reach)

    def _scores(self, alpha: Array, logs: Array) -> tuple[float, Array, Array]:
        """The log-likelihood, each unit's (K, n) slopes in α, and the (J, n) posteriors."""
        logits = _BASE[:, None] + (self.of_places.T * alpha) @ self.of_units
        (prior, before), (posterior, after) = _normalised(logits), _normalised(logits + logs)
        return after - before, self.of_units * (self.of_places @ (posterior - prior)), posterior


def _information(scores: Array) -> Array:
    return scores @ scores.T + np.eye(len(scores))


def _normalised(logs: Array) -> tuple[Array, float]:
    """Weights that sum to one in each column, and the sum of the logs of their totals."""
    peak = logs.max(axis=0)
    weights = np.exp(np.maximum(logs - peak, -300))
    totals = weights.sum(axis=0)
    return weights / totals, float(np.sum(peak + np.log(totals)))

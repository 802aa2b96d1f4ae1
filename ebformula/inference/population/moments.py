"""The mean and variance of the true values, by moments.

Where every unit counts in full they are mean z, and var z − mean σ². The part of a unit that is not
trusted is predicted instead, by regression on its prior mean and its precision.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebformula.inference.population.direct import STRONG, DirectEstimates, standardised
from ebformula.numerics.arrays import Array, Indices


@dataclass(frozen=True)
class Variance:
    """An estimate of a variance, which noise can take below zero."""

    value: float
    se: float
    noise: float  # what was taken off for sampling error
    freedom: float  # of the standard error
    skewness: float  # of the estimate
    noise_se: float  # the standard error, were these units all that there are

    @property
    def is_weak(self) -> bool:
        """Whether noise could account for much of it."""
        return self.value < STRONG * self.noise_se

    @property
    def sd(self) -> float:
        """The root, or zero."""
        return max(self.value, 0) ** 0.5

    @property
    def sd_se(self) -> float:
        """By the delta method, held finite near zero."""
        return self.se / 2 / max(self.value, self.se / 2, 1e-300) ** 0.5

    def interval(self, alpha: float) -> Array:
        """Symmetric in the log of the variance plus noise, or longer above if it is skewed."""
        from scipy.special import stdtrit

        total = max(self.value + self.noise, self.se, 1e-300)
        t = stdtrit(self.freedom, 1 - alpha / 2)
        down, up = total * np.expm1(np.array([-t, t]) * self.se / total)
        up = max(up, self.se * (t + self.skewness * (2 * t**2 + 1) / 6))  # Johnson (1978)
        return np.maximum(max(self.value, 0) + np.array([down, up]), 0)


@dataclass(frozen=True, eq=False)
class Moments:
    """Those of the true values of some rows, which count in proportion to `weights`."""

    direct: DirectEstimates
    rows: Indices
    weights: Array  # (n,) positive, summing to one

    @cached_property
    def trust(self) -> Array:
        """The part of each unit that rests on its own estimate."""
        return self.direct.trust(self.rows, self.weights)

    @cached_property
    def sizes(self) -> Array:
        """(k, n): what a unit's true value may depend on, beside its covariates."""
        logs = self.direct.imprecision[self.rows]
        logs = np.where(np.isnan(logs), np.nanmin(logs, initial=np.inf), logs)
        return standardised([np.nan_to_num(logs, posinf=0), np.log(self.weights)], self.trust)

    @cached_property
    def mean(self) -> tuple[float, float]:
        """The estimate, and its standard error."""
        return self._mean(self.direct.z[self.rows])

    @cached_property
    def total(self) -> Variance:
        """The variance of the true values."""
        return self._variance(self.direct.z[self.rows], self.mean[1] ** 2)

    @cached_property
    def residual(self) -> Variance:
        """Their variance about the prior means."""
        direct, rows = self.direct, self.rows
        if np.ptp(direct.trend[rows]) <= 1e-9 * np.sqrt(direct.signal[rows].min()):
            return self.total
        if not (own := np.isin(rows, direct.fitted, kind="table")).all():
            # Only a fitted row has a prior mean of its own.
            return Moments(direct, rows[own], self.weights[own] / self.weights[own].sum()).residual
        # Fitting a prior mean takes about its own variance out of the residual.
        taken = np.minimum(direct.trend_variance, direct.signal + direct.noise)[rows]
        return self._variance((direct.z - direct.trend)[rows], float(self._for_squares.own @ taken))

    @cached_property
    def _noise(self) -> float:
        return float(self.weights @ self.direct.noise[self.rows])

    @cached_property
    def reliability(self) -> tuple[float, float]:
        """The variance's share of itself plus the mean σ², and that share's standard error."""
        variance, noise = max(self.total.value, 0), self._noise
        whole = max(variance + noise, 1e-300)
        own = self.weights * (self.direct.noise[self.rows] - noise)
        level = noise**2 * self.direct.model.sample.errors.level_variance
        share = variance / whole
        error = ((1 - share) * self.total.se) ** 2 + share**2 * (own @ own + level)
        return share, float(error**0.5 / whole)

    def reliability_interval(self, alpha: float) -> Array:
        """Symmetric in the log of the noise's share."""
        from scipy.special import stdtrit

        share, se = self.reliability
        reach = stdtrit(self.total.freedom, 1 - alpha / 2) * se / max(1 - share, 1e-300)
        return np.maximum(1 - (1 - share) * np.exp([min(reach, 50), -reach]), 0)

    @cached_property
    def _for_values(self) -> "_Prediction":
        trend = standardised([self.direct.trend[self.rows]], self.trust)
        terms = np.vstack([np.ones(len(self.rows)), trend, self.sizes])
        return _Prediction(terms, self.weights, self.trust, self.direct.signal[self.rows])

    @cached_property
    def _for_squares(self) -> "_Prediction":
        signal = self.direct.signal[self.rows] / self.direct.signal[self.rows].mean()
        terms = signal * np.vstack([np.ones(len(self.rows)), self.sizes])
        return _Prediction(terms, self.weights, self.trust, signal**2)

    def _mean(self, values: Array) -> tuple[float, float]:
        model, n = self._for_values, len(values)
        fitted, slopes = model.fitted(values), model.own
        mean = float(self.weights @ fitted + slopes @ (values - fitted))
        influence = self.weights * (fitted - mean) + slopes * (values - fitted)
        common = self.direct.common_variance(self.rows, slopes[None], np.zeros(1))[0, 0]
        least = slopes**2 @ self.direct.expected_noise[self.rows]
        variance = max(influence @ influence * n / max(n - 1, 1), least) + common
        return mean, max(variance, 0) ** 0.5

    def _variance(self, values: Array, taken: float) -> Variance:
        """`taken` is what centring took out of it."""
        direct, rows, weights = self.direct, self.rows, self.weights
        centred = values - self._mean(values)[0]
        fitted = self._for_values.fitted(centred)
        residuals, squares = centred - fitted, self._for_squares.own
        excess = residuals**2 - direct.noise[rows]
        expected, crossed = self._for_squares.fitted(excess), self._for_values.slopes(2 * fitted)
        terms = weights * (fitted**2 + expected) + crossed * residuals
        terms += squares * (excess - expected)
        influence, noise = terms - weights * terms.sum(), float(squares @ direct.noise[rows])
        slopes = (crossed + 2 * squares * residuals)[None]
        common = max(direct.common_variance(rows, slopes, np.array([noise]))[0, 0], 0)
        # A small sample may lack the far units that the error would mostly come from.
        usual = np.maximum(expected, 0) + direct.expected_noise[rows]
        least = 2 * np.sum((squares * usual) ** 2) + crossed**2 @ usual
        variance = max(influence @ influence, least) + common
        own = direct.expected_noise[rows]
        unsure = 2 * (squares**2 * own) @ (2 * usual - own) + crossed**2 @ own + common
        influence /= max(variance, 1e-300) ** 0.5
        doubt, skewness = np.var(influence**2) * len(rows), float(np.sum(influence**3))
        freedom = float(np.clip(2 / max(doubt, 1e-9), 3, max(len(rows) - 1, 3)))
        return Variance(
            float(terms.sum() + taken),
            float(variance**0.5),
            noise,
            freedom,
            skewness,
            float(unsure**0.5),
        )


@dataclass(frozen=True, eq=False)
class _Prediction:
    """Least squares on (k, n) terms, which stands in for the part of a unit that is not trusted."""

    terms: Array
    weights: Array
    trust: Array
    variance: Array  # of the response, in a unit that is trusted

    @cached_property
    def _solver(self) -> Array:
        weighted = self.terms * self.trust * (self.variance.min() / self.variance)
        return np.linalg.pinv(weighted @ self.terms.T, 1e-10, hermitian=True) @ weighted

    def fitted(self, values: Array) -> Array:
        return self._solver @ values @ self.terms

    def slopes(self, factors: Array | float) -> Array:
        """Each unit's coefficient in the weighted mean of factor × (its value, or prediction)."""
        stakes = self.weights * factors
        return stakes * self.trust + self.terms @ (stakes * (1 - self.trust)) @ self._solver

    @cached_property
    def own(self) -> Array:
        """Those in the weighted mean itself."""
        return self.slopes(1.0)

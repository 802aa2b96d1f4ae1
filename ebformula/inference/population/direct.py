"""The direct estimates as unbiased readings of the true values, and sums of their errors.

Shrunken values are too close together, and lean on the prior. So figures about the population
start again from the direct estimates, and use a fitted prior only to decide how far each counts.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ebformula.error_models.base import ErrorModel
from ebformula.inference.estimates import Estimates
from ebformula.inference.intervals import variance_se
from ebformula.numerics.arrays import Array, Indices
from ebformula.posteriors.base import NormalPosterior
from ebformula.protocol import Fit
from ebformula.sample import Sample

# A signal of fewer standard errors is weak. It is the F of 10 that is asked of an instrument.
STRONG = 10**0.5
# Equal weights assume nothing. They are kept until they cost this many times the least variance.
_COSTLY = 3.0


@dataclass(frozen=True, eq=False)
class DirectEstimates:
    """Those of N rows, on the scale that is reported. A row without one has NaN."""

    estimates: Estimates

    @cached_property
    def model(self) -> Fit:
        """A normal model of the fitted rows, one at a time: what they share is left in A."""
        analysis = self.estimates.analysis
        units = analysis.fit.sample.units
        if not units.is_joint:
            return analysis.normal
        errors = units.errors if units.errors.covariance is None else ErrorModel(checked=False)
        alone = replace(units, shared=(), row_effect=True, errors=errors)
        return analysis.fallback.fit(Sample(analysis.fit.sample.z, alone))

    @cached_property
    def fitted(self) -> Indices:
        """The positions of the fitted rows."""
        return np.arange(len(self.z))[self.estimates.layout.subsets[0].positions]

    @property
    def z(self) -> Array:
        """The estimates."""
        return self.estimates.unshrunk[0]

    @cached_property
    def noise(self) -> Array:
        """An unbiased estimate of each one's sampling variance: as read, however noisy it is."""
        noise = self.estimates.unshrunk[1].copy()
        own = self.estimates.analysis.source.direct_variance()
        noise[self.fitted] = self.estimates.reported_variance(self.z[self.fitted], own)
        return noise

    @cached_property
    def trend(self) -> Array:
        """The prior means. A row that was not fitted has their average."""
        offset = self.estimates.layout.subsets[0].offset
        return self._filled(self.estimates.reported(self._normal.prior_mean + offset)[0])

    @cached_property
    def trend_variance(self) -> Array:
        """The sampling variance of those means."""
        variance = self.model.prior_mean_variance(None)
        return self._filled(0.0 if variance is None else variance[0] * self._stretch)

    @cached_property
    def signal(self) -> Array:
        """The prior variances, at least as large as the error in estimating them."""
        normal = self._normal
        return self._filled(resolved(normal.A[0], normal.sample.variance) * self._stretch)

    @cached_property
    def expected_noise(self) -> Array:
        """The sampling variances at the prior means, which do not move with z."""
        noise = self.estimates.unshrunk[1].copy()
        noise[self.fitted] = self._normal.sample.variance * self._stretch
        return noise

    @cached_property
    def imprecision(self) -> Array:
        """The log of what a method may predict from: the variance, or one over the sample size."""
        observed = self.estimates.layout.observations
        own = observed.variance if observed.errors.predictor is None else observed.errors.predictor
        return np.log(np.where(observed.variance > 0, own, np.nan))

    def trust(self, rows: Indices, weights: Array) -> Array:
        """How far each of these rows counts: 1, unless it is so noisy as to swamp the rest."""
        ratio = 1 + self.expected_noise[rows] / self.signal[rows]
        some = np.argsort(ratio)[:: len(ratio) // 5_000 + 1][::-1]
        caps = np.geomspace(ratio.min(), ratio.max(), 60)
        shares = weights[some] * np.minimum(caps[:, None] / ratio[some], 1) ** 2
        costs = np.log(((shares * ratio[some]) ** 2).sum(axis=1) / shares.sum(axis=1) ** 2)
        excess = np.maximum.accumulate(costs - costs.min() - np.log(_COSTLY))
        if excess[-1] <= 0:
            return np.ones(len(ratio))
        return np.minimum(np.exp(np.interp(0, excess, np.log(caps))) / ratio, 1) ** 2

    def common_variance(self, rows: Indices, slopes: Array, level_slopes: Array) -> Array:
        """The (k, k) covariance of k figures that independent terms for each row would miss.

        The figures have (k, n) `slopes` in these rows' z, and (k,) slopes in the log of a factor on
        all the variances.
        """
        sample = self.estimates.analysis.fit.sample
        level = np.outer(level_slopes, level_slopes) * sample.errors.level_variance
        if (V := sample.errors.covariance) is None:
            return level
        spread = np.zeros((len(slopes), len(self.z)))
        spread[:, rows] = slopes
        own = spread[:, self.fitted] * np.sqrt(self.noise[self.fitted] / sample.variance)
        return level + V.times(own, 1) @ own.T - (own * sample.variance) @ own.T

    @cached_property
    def _normal(self) -> NormalPosterior:
        normal = self.model.posterior().normal
        assert normal is not None
        return normal

    @cached_property
    def _stretch(self) -> Array | float:
        """A variance on the reported scale, over that on the fitted one."""
        transform = self.estimates.layout.observations.transform
        if transform is None:
            return 1.0
        with np.errstate(divide="ignore"):
            stretch = transform.slope(self.trend[self.fitted]) ** -2.0
        return np.maximum(stretch, 1e-6 * np.median(stretch) + 1e-300)

    def _filled(self, values: Array | float) -> Array:
        filled = np.full(len(self.z), np.mean(values))
        filled[self.fitted] = values
        return filled


def resolved(A: Array, variance: Array) -> Array:
    """A, or the standard error of its estimate if that is larger."""
    return np.maximum(A, variance_se(A + variance))


def standardised(columns: list[Array], weights: Array) -> Array:
    """Those of the columns that vary, at mean 0 and variance 1 under the weights: (k, n)."""
    found = np.empty((0, len(weights)))
    for column in columns:
        centred = column - np.average(column, weights=weights)
        if (sd := np.average(centred**2, weights=weights) ** 0.5) > 1e-9 * np.abs(column).max():
            found = np.vstack([found, centred / sd])
    return found

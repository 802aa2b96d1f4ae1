"""Soft thresholding, with the threshold chosen by Stein's risk estimate."""

from dataclasses import dataclass

import numpy as np

from ebformula.estimators.sure import WeightedFit, ordinary_fit
from ebformula.findings import Details
from ebformula.numerics.arrays import Array
from ebformula.posteriors.base import Posterior
from ebformula.protocol import Estimator, Fit
from ebformula.sample import Sample

_ROUNDING = 1e-9  # the best threshold is one of the |r|/σ, which must count as within it


@dataclass(frozen=True)
class SureShrink(Estimator):
    """``θ̂ = m + sign(r)(|r| − tσ)₊``, about ordinary least squares (Donoho and Johnstone 1995).

    t in [0, √(2 log n)] minimises ``mean[σ² + min(r², t²σ²) − 2σ²·1{|r| ≤ tσ}]``. It suits effects
    of which most are near the prior mean and a few are far from it.

    Examples
    --------
    >>> import ebformula as ebf
    >>> data = {"z": [0.5, -0.2, 0.1, 9.0], "se": [1.0] * 4}
    >>> ebf.eb("z ~ 0 | se", data).fit(ebf.SureShrink()).fittedvalues.tolist()
    [0.0, 0.0, 0.0, 8.5]
    """

    @property
    def name(self) -> str:
        """``"sureshrink"``."""
        return "sureshrink"

    @property
    def description(self) -> str:
        """For a paper."""
        return (
            "soft thresholding, at the threshold that minimises Stein's unbiased estimate of risk"
            " (Donoho and Johnstone 1995)"
        )

    def fit(self, sample: Sample) -> Fit:
        """Try every standardised residual, and zero: SURE rises between them."""
        beta, residuals = ordinary_fit(sample)
        sizes = np.abs(residuals) / np.sqrt(sample.variance)
        order = np.argsort(sizes, axis=1)
        sizes = np.take_along_axis(sizes, order, axis=1)
        variance = sample.units.weigh(sample.variance)[order]
        within = np.cumsum(variance * (sizes**2 - 2), axis=1)
        sure = within + sizes**2 * (
            variance.sum(axis=1, keepdims=True) - np.cumsum(variance, axis=1)
        )
        sure[sizes > np.sqrt(2 * np.log(sample.n))] = np.inf
        best = np.arange(len(sure)), sure.argmin(axis=1)
        return SureShrinkFit(self, sample, beta, np.where(sure[best] < 0, sizes[best], 0)[:, None])


@dataclass(frozen=True, eq=False)
class SureShrinkFit(WeightedFit):
    """A chosen threshold."""

    threshold: Array  # (B, 1) t

    def predict(self, sample: Sample) -> Posterior:
        """Move each z towards its prior mean by t standard errors."""
        prior_mean, se = self.trend(sample), np.sqrt(sample.variance)
        excess = np.abs(sample.z - prior_mean) - self.threshold * se
        gamma = (excess > _ROUNDING * se).astype(float)
        mean = prior_mean + gamma * np.copysign(excess, sample.z - prior_mean)
        return Posterior(sample, mean, prior_mean, gamma)

    def weights(self) -> Array:
        """Equal, or as the loss is."""
        return self.sample.units.weigh(np.ones((1, self.sample.n)))

    @property
    def jumps(self) -> bool:
        """The best threshold hops between units."""
        return True

    def details(self) -> Details:
        """The threshold."""
        return Details({"Soft threshold": {"standard errors": float(self.threshold[0, 0])}})

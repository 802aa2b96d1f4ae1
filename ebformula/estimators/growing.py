"""Effects whose spread grows with their standard errors, as those of totals do."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ebformula.estimators.fay_herriot import FayHerriot
from ebformula.estimators.location_scale import LocationScaleFit, maximise_scale
from ebformula.findings import Details
from ebformula.numerics.arrays import Array
from ebformula.numerics.basis import Basis
from ebformula.numerics.columns import Coordinates
from ebformula.posteriors.base import NormalPosterior
from ebformula.protocol import Estimator
from ebformula.sample import Sample

_BAND = 25  # units that share a value of A, for predicting it where there is no σ


@dataclass(frozen=True)
class GrowingVariance(Estimator):
    """REML with log A = a + s·log σ²."""

    @property
    def name(self) -> str:
        """``"reml, growing A"``."""
        return "reml, growing A"

    @property
    def description(self) -> str:
        """For a paper."""
        return (
            "empirical Bayes under a normal prior whose variance grows as a power of the sampling"
            " variance, fitted by restricted maximum likelihood"
        )

    def fit(self, sample: Sample) -> "GrowingFit":
        """Start from the best constant A."""
        W = np.column_stack([np.ones(sample.n), np.log(sample.variance)])
        scale, constant = Basis.of(W, Coordinates.orthonormal(W)), FayHerriot().fit_constant(sample)
        return GrowingFit(self, sample, *maximise_scale(sample, scale, constant.A, restricted=True))


@dataclass(frozen=True, eq=False)
class GrowingFit(LocationScaleFit):
    """A power law for A."""

    @cached_property
    def line(self) -> Array:
        """The (B, 2) values of a and s."""
        return self.criterion.scale.coordinates.restore(self.alpha)

    def gain_over(self, constant: float) -> float:
        """Twice the restricted log-likelihood, less that of a constant A."""
        least = 1e-9 * self.sample.variance.min()
        flat = self.criterion.scale.cross(np.full((1, self.sample.n), np.log(constant + least)))
        ours, theirs = (
            replace(self.criterion, ridge=0 * self.criterion.ridge).evaluate(x[:1], np.arange(1))[0]
            for x in (self.alpha, flat)
        )
        return float(2 * (ours - theirs)[0])

    def A(self, sample: Sample) -> Array:
        """A at each σ². Beyond the fitted range it stays in proportion to σ², or level below it."""
        fitted, power = self.sample.variance, self.line[:, 1:]
        held = np.clip(sample.variance, fitted.min(), fitted.max())
        beyond = np.maximum(sample.variance / held, 1) ** np.clip(power, 0, 1)
        return np.exp(np.minimum(self.line[:, :1] + power * np.log(held), 200)) * beyond

    def predict_unsampled(self, sample: Sample) -> NormalPosterior:
        """With no σ, a unit takes the mean A of the fitted units whose prior means are like its."""
        fitted, trend = self.predict(self.sample), self.trend(sample)
        A = np.empty(trend.shape)
        for k, (means, own) in enumerate(zip(fitted.prior_mean, fitted.A, strict=True)):
            count = np.clip(len(means) // _BAND, 1, 40)
            edges = np.quantile(means, np.arange(1, count) / count)
            band = np.unique(np.searchsorted(edges, means), return_inverse=True)[1]
            centres, sizes = (np.bincount(band, x) / np.bincount(band) for x in (means, own))
            A[k] = np.exp(np.interp(trend[k], centres, np.log(np.maximum(sizes, 1e-300))))
        return NormalPosterior.under(sample, trend, A)

    def gamma_curve(self, variance: Array) -> Array:
        """A(σ²)/(A(σ²) + σ²)."""
        rows = self.sample.take(np.zeros(len(variance), dtype=int)).with_variance(variance)
        return self.predict(rows).gamma[0]

    def scale_coefficients(self) -> None:
        """The user gave no ``scale=``; the summary gives the power."""

    def details(self) -> Details:
        """What was changed, and why."""
        note = (
            "The effects spread more widely where the standard errors are larger, so the data "
            "reject one A for all units. A was fitted in proportion to a power of σ²."
        )
        return Details({"Growing A": {"power of σ²": float(self.line[0, 1])}}, (note,))

"""A fitted Fay-Herriot model, with its second-order MSE."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebformula.estimators.linear import RegressionFit
from ebformula.estimators.variance import MaximumLikelihood, VarianceRule, precision
from ebformula.findings import Likelihood
from ebformula.numerics.arrays import Array, in_pieces
from ebformula.posteriors.base import NormalPosterior
from ebformula.protocol import Fit
from ebformula.sample import Sample


@dataclass(frozen=True, eq=False)
class FayHerriotFit(RegressionFit):
    """A fitted Fay-Herriot model."""

    A: Array  # (B,) A
    rule: VarianceRule

    def predict(self, sample: Sample) -> NormalPosterior:
        """The posterior under N(x′β, A)."""
        return NormalPosterior.under(sample, self.trend(sample), self.A[:, None])

    def gamma_curve(self, variance: Array) -> Array:
        """A/(A + σ²)."""
        return self.A[0] / (self.A[0] + variance)

    def generator(self) -> Fit:
        """The model has a prior of its own."""
        return self

    def normal_model(self) -> Fit:
        """The fit itself."""
        return self

    def covariance(self) -> Array:
        """(X′V⁻¹X)⁻¹."""
        units = self.sample.units.compression
        return units.factor(precision(units, self.A)).inverse()[0]

    def mse(self, rows: Sample | None) -> Array:
        """g1 + g2 + 2·g3 − bias, which is A + h − bias for a unit that was not sampled."""
        A = self.A[0]

        def total(variance: Array, h: Array) -> Array:
            b, g3, correction = self._second_order(variance)
            return b * (A + b * h) + g3 + correction

        fitted = self.prior_mean_variance(rows)
        assert fitted is not None
        return in_pieces(total, (rows or self.sample).variance, fitted)

    def variance_correction(self, rows: Sample | None) -> Array:
        """g3 − bias, which cannot take g1 below zero."""
        return self._second_order((rows or self.sample).variance)[2]

    def _second_order(self, variance: Array) -> tuple[Array, Array, Array]:
        """b, g3 and g3 − bias.

        The expansion fails where A's error is as large as A + σ². But γ is at most 1, so neither
        term can add more than half of what separates g1 from σ².
        """
        A, (noise, bias) = self.A[0], self._asymptotics
        b, total = 1 / (1 + A / variance), A + variance
        g3 = np.minimum(noise / total, total / 2)
        return b, b**2 * g3, b * np.maximum(b * np.minimum(g3 - bias, total / 2), -A)

    @cached_property
    def _asymptotics(self) -> tuple[float, float]:
        return self.rule.asymptotics(self.sample.units.compression, float(self.A[0]))

    def prior_variance_se(self) -> float:
        """The standard error of A, as metafor defines it."""
        return self.rule.sampling_variance(self.sample.units.compression, float(self.A[0])) ** 0.5

    def prior_variance_interval(self, alpha: float) -> tuple[float, float]:
        """The values of A that a likelihood-ratio test accepts: ML's for ML, otherwise REML's."""
        from scipy.special import chdtri

        rule = MaximumLikelihood(
            not isinstance(self.rule, MaximumLikelihood) or self.rule.restricted
        )
        height = chdtri(1, alpha)
        freedom = self.sample.n - self.sample.units.basis.rank
        curve = rule.curve(self.sample.profile(), reach=4 * np.exp(height / freedom))
        low, high = curve.window(height)
        return float(low[0]), float(high[0])

    def likelihood(self) -> Likelihood:
        """The ordinary log-likelihood at the fitted A, whatever estimated it."""
        restricted = isinstance(self.rule, MaximumLikelihood) and self.rule.restricted
        value = self.predict(self.sample).log_likelihood()[0]
        return Likelihood(float(value), self.beta.shape[1] + 1, restricted)

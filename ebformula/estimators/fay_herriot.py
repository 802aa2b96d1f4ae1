"""The Fay-Herriot model: θ_i ~ N(x_i′β, A)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebformula.errors import check_choice
from ebformula.estimators.counts.exact import CountFit
from ebformula.estimators.linear import RegressionFit
from ebformula.estimators.location_scale import fit_location_scale
from ebformula.estimators.variance import RULES, MaximumLikelihood, VarianceRule, precision
from ebformula.numerics.arrays import Array, in_pieces
from ebformula.numerics.compression import Profile
from ebformula.posteriors.base import NormalPosterior
from ebformula.protocol import Estimator, Fit, Likelihood
from ebformula.sample import Sample


@dataclass(frozen=True)
class FayHerriot(Estimator):
    """The best linear unbiased predictor, θ̂ = x′β + A/(A + σ²)·(z − x′β), at an estimate of A.

    β is weighted least squares with weights 1/(A + σ²). The MSE is the second-order formula
    g1 + g2 + 2·g3 − bias, floored at g2 + g3 (Fay and Herriot 1979; Prasad and Rao 1990).
    With ``scale=``, ``"reml"`` and ``"ml"`` fit log A_i = w_i′α.

    Parameters
    ----------
    variance : str
        How A is estimated: by likelihood (``"reml"``, ``"ml"``), by a likelihood adjusted to keep
        it positive (``"amrl"``, ``"ampl"``, ``"amrl-yl"``, ``"ampl-yl"``), or by moments
        (``"fh"``, ``"prasad-rao"``, ``"dl"``, ``"mm"``).

    Examples
    --------
    >>> import ebformula as ebf
    >>> model = ebf.EBModel([-0.1, -3.1, 0.6, -0.1, 7.1], se=[0.1, 2, 0.2, 0.1, 2])
    >>> round(model.fit(ebf.FayHerriot("reml")).prior_variance, 5)
    7.05876
    """

    variance: str = "reml"

    def __post_init__(self) -> None:
        if isinstance(self.variance, str):
            object.__setattr__(self, "variance", self.variance.lower())
        check_choice("variance", self.variance, tuple(RULES))

    @property
    def name(self) -> str:
        """The name of the estimator of A."""
        return self.variance

    @property
    def uses_scale(self) -> bool:
        """Only the plain likelihoods extend to an A that varies."""
        return self.variance in ("reml", "ml")

    @property
    def takes_counts(self) -> bool:
        """The likelihood methods use the counts' own likelihood."""
        return isinstance(RULES[self.variance], MaximumLikelihood)

    def fit(self, sample: Sample) -> Fit:
        """Estimate A and β, and then any coefficients of the spread."""
        rule = RULES[self.variance]
        if sample.errors.counts is not None and isinstance(rule, MaximumLikelihood):
            return CountFit.of(self, sample, rule, FayHerriot())
        constant = self.fit_constant(sample)
        if sample.units.W is None or not self.uses_scale:
            return constant
        return fit_location_scale(self, sample, constant.A, restricted=self.variance == "reml")

    def fit_constant(self, sample: Sample) -> "FayHerriotFit":
        """The fit with one A for all units."""
        return self.fit_profile(sample, sample.profile())

    def fit_profile(self, sample: Sample, profile: Profile) -> "FayHerriotFit":
        """The same, from sums that are already formed."""
        rule = RULES[self.variance]
        A = rule.estimate(profile)
        beta = profile.fit(precision(profile.compression, A))
        return FayHerriotFit(self, sample, beta, A, rule)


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

        fitted = self._fitted_variance(self.coefficients(), rows)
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

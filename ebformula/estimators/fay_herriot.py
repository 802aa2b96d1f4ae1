"""The Fay-Herriot model: θ_i ~ N(x_i′β, A)."""

from dataclasses import dataclass

from ebformula.errors import check_choice
from ebformula.estimators.counts.exact import CountFit
from ebformula.estimators.fay_herriot_fit import FayHerriotFit
from ebformula.estimators.location_scale import fit_location_scale
from ebformula.estimators.shared.counts import SharedCountFit
from ebformula.estimators.shared.factors import FactorsFit
from ebformula.estimators.shared.normal import SharedFit
from ebformula.estimators.variance import RULES, MaximumLikelihood, precision
from ebformula.numerics.compression import Profile
from ebformula.protocol import Estimator, Fit
from ebformula.sample import Sample

_FITTED_BY = {
    "reml": "restricted maximum likelihood",
    "ml": "maximum likelihood",
    "fh": "their method of moments",
    "prasad-rao": "the method of moments of Prasad and Rao",
    "dl": "the method of moments of DerSimonian and Laird",
    "mm": "the method of moments of Xie, Kou and Brown",
    "amrl": "the adjusted restricted likelihood of Li and Lahiri",
    "ampl": "the adjusted profile likelihood of Li and Lahiri",
    "amrl-yl": "the adjusted restricted likelihood of Yoshimori and Lahiri",
    "ampl-yl": "the adjusted profile likelihood of Yoshimori and Lahiri",
}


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
    def description(self) -> str:
        """For a paper."""
        return (
            "empirical Bayes under a normal prior, as in Fay and Herriot (1979), fitted by "
            f"{_FITTED_BY[self.variance]}"
        )

    @property
    def uses_scale(self) -> bool:
        """Only the plain likelihoods extend to an A that varies."""
        return self.variance in ("reml", "ml")

    @property
    def takes_counts(self) -> bool:
        """The likelihood methods use the counts' own likelihood."""
        return isinstance(RULES[self.variance], MaximumLikelihood)

    def takes_shared(self, counts: bool) -> bool:
        """The plain likelihoods do."""
        return self.uses_scale

    def fit(self, sample: Sample) -> Fit:
        """Estimate A and β, and then any coefficients of the spread."""
        rule = RULES[self.variance]
        if isinstance(rule, MaximumLikelihood):
            units = sample.units
            if sample.errors.counts is not None:
                fit = CountFit.of(self, sample, rule, FayHerriot())
                return SharedCountFit.of(fit) if units.is_joint else fit
            if units.is_joint:
                return SharedFit.by_likelihood(self, sample, rule.restricted)
            if units.has_several_factors and self.uses_scale and units.W is None:
                return FactorsFit.of(self, sample, rule)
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

"""Parametric rules that assume no prior: James-Stein, and those tuned by Stein's risk estimate.

SURE(b, m; h) = mean[b²r² + σ² − 2bσ²(1 − h)], with r = z − m and b = 1 − γ
(Xie, Kou and Brown 2012; Kou and Yang 2017). Any loss weights enter the mean, and least squares.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from ebformula.estimators.fay_herriot import FayHerriot
from ebformula.estimators.linear import RegressionFit, stein_freedom
from ebformula.estimators.shared.normal import SharedFit
from ebformula.findings import Details, Equation, Note
from ebformula.numerics.arrays import Array
from ebformula.numerics.compression import Profile
from ebformula.numerics.search import Curve
from ebformula.posteriors.base import LinearPosterior, RidgePosterior
from ebformula.protocol import Estimator, Fit
from ebformula.sample import Sample


@dataclass(frozen=True, eq=False)
class WeightedFit(RegressionFit):
    """A fit whose least-squares weights are not the inverse variances of the responses."""

    @abstractmethod
    def weights(self) -> Array:
        """The (1, n) weights that gave β."""

    def covariance(self) -> Array:
        """The sandwich for these weights, with Var z = A + σ² at REML's A."""
        total = FayHerriot().fit_constant(self.sample).A + self.sample.variance
        return self.sample.units.basis.sandwich(self.weights(), total)[0] * self.inflation

    def equation(self) -> Equation:
        """That of weighted least squares."""
        basis, weights = self.sample.units.basis, self.weights()
        bread = basis.gram(weights).factor().inverse()[0] * self.inflation**0.5
        return Equation(
            basis, (weights * (self.sample.z - self.trend(self.sample)))[0], weights[0], bread
        )

    @property
    def inflation(self) -> float:
        """The factor by which noise in the weights raises the variance of β."""
        return 1.0


@dataclass(frozen=True, eq=False)
class TunedFit(WeightedFit):
    """A linear rule chosen by SURE, about ordinary least squares or jointly with β."""

    joint: bool

    def weights(self) -> Array:
        """b² for a joint fit, and otherwise equal."""
        weights = (1 - self.posterior().gamma) ** 2 if self.joint else np.ones((1, self.sample.n))
        return self.sample.units.weigh(weights)

    def details(self) -> Details:
        """Say so if one unit all but decides the tuning."""
        stakes = self.sample.units.weigh(self.sample.variance)
        if self.sample.n < 10 or (share := stakes.max() / stakes.sum()) < 1 / 3:
            return Details()
        note = Note(
            f"One unit has {share:.0%} of all the sampling variance, so it all but decides how "
            "this rule is tuned.",
            'Use "auto", or say whose errors matter with loss_weights=.',
        )
        return Details(notes=(note,))

    def sure(self) -> float:
        """The criterion that was minimised: about ordinary least squares, it counts h."""
        if self.joint:
            return super().sure()
        shrunk = (1 - self.posterior().gamma) * self.sample.variance
        return super().sure() + 2 * float(
            self.sample.units.average(shrunk * self.sample.units.leverage)[0]
        )


def ordinary_fit(sample: Sample) -> tuple[Array, Array]:
    """Least squares with any loss weights: the (B, p) coefficients and (B, n) residuals."""
    basis, units = sample.units.basis, sample.units.loss_compression
    factor = units.factor(np.ones((1, len(units.nodes))))
    beta = factor.solve(basis.cross(units.weigh(sample.z))[None])[0]
    # One step of refinement restores the digits that a large mean costs.
    beta += factor.solve(basis.cross(units.weigh(sample.z - basis.times(beta)))[None])[0]
    return beta, sample.z - basis.times(beta)


def ordinary_credit(sample: Sample) -> Array:
    """σ²(1 − h): the covariance of each z with its ordinary least-squares residual."""
    return sample.variance * np.maximum(1 - sample.units.leverage, 1e-12)


@dataclass(frozen=True)
class Sure1(Estimator):
    """Shrink towards ordinary least squares, with the A that minimises SURE(σ²/(A + σ²), m; h).

    Examples
    --------
    >>> import ebformula as ebf
    >>> results = ebf.EBModel([-3.0, -1.0, 1.0, 3.0, 0.0], se=1.0).fit(ebf.Sure1())
    >>> round(results.prior_variance, 6)
    4.0
    """

    @property
    def name(self) -> str:
        """``"sure1"``."""
        return "sure1"

    @property
    def description(self) -> str:
        """For a paper."""
        return (
            "shrinkage towards least squares, with the prior variance that minimises Stein's "
            "unbiased estimate of risk (Xie, Kou and Brown 2012)"
        )

    def fit(self, sample: Sample) -> "SureFit":
        """Fit β, then search for A."""
        units = sample.units.loss_compression
        beta, residuals = ordinary_fit(sample)
        totals = units.total(np.vstack([residuals**2, ordinary_credit(sample)]))
        squares, credit = totals[:-1], totals[-1]

        def sure(A: Array) -> Array:
            shrinkage = units.nodes / (A[:, None] + units.nodes)
            return squares @ (shrinkage**2).T - 2 * shrinkage @ credit

        # Above this bound SURE rises towards its value at A = ∞, so the optimum is always finite.
        upper = max(units.largest, 4 * (squares @ units.nodes**2).max() / (credit @ units.nodes))
        A = Curve.through(sure, upper, units.smallest).argmin()
        return SureFit(self, sample, beta, joint=False, A=A)


@dataclass(frozen=True)
class Sure2(Estimator):
    """Choose A and β together to minimise SURE(σ²/(A + σ²), Xβ; 0).

    β is then least squares with weights b², so the prior mean follows the units that are shrunk
    the most. That is what helps when precision predicts the effect.

    Examples
    --------
    >>> import ebformula as ebf
    >>> results = ebf.EBModel([-3.0, -1.0, 1.0, 3.0, 0.0], se=1.0).fit(ebf.Sure2())
    >>> round(results.prior_variance, 6)
    3.0
    """

    @property
    def name(self) -> str:
        """``"sure2"``."""
        return "sure2"

    @property
    def description(self) -> str:
        """For a paper."""
        return (
            "shrinkage whose prior mean and variances together minimise Stein's unbiased estimate"
            " of risk (Xie, Kou and Brown 2012)"
        )

    def takes_shared(self, counts: bool) -> bool:
        """With normal errors. SURE then tunes every variance and correlation."""
        return not counts

    def fit(self, sample: Sample) -> Fit:
        """Search for A, with β profiled out."""
        if sample.units.is_joint:
            return SharedFit.by_likelihood(FayHerriot(), sample, restricted=True).by_sure(self)
        units = sample.units.loss_compression
        profile = Profile(units, sample.z, sample.variance)

        def shrinkage(A: Array) -> Array:
            return units.nodes / (A[:, None] + units.nodes)

        def sure(A: Array) -> Array:
            b = shrinkage(A)
            return profile.scan(b**2)[0] - 2 * b @ (units.nodes * units.count)

        upper = max(units.largest, profile.largest_square)
        A = Curve.through(sure, upper, units.smallest).argmin()
        return SureFit(self, sample, profile.fit(shrinkage(A) ** 2), joint=True, A=A)


@dataclass(frozen=True, eq=False)
class SureFit(TunedFit):
    """The normal prior's rule at the A that SURE chose."""

    A: Array  # (B,) A

    def predict(self, sample: Sample) -> RidgePosterior:
        """Shrink as under N(x′β, A)."""
        return RidgePosterior.under(sample, self.trend(sample), self.A[:, None])

    def gamma_curve(self, variance: Array) -> Array:
        """A/(A + σ²)."""
        return self.A[0] / (self.A[0] + variance)


@dataclass(frozen=True)
class JamesStein(Estimator):
    """The positive-part James-Stein rule: one b = min(1, (n − p − 2)/Σ r²/σ²) for all units.

    The prior mean is least squares with weights 1/σ² (Brown 2008).

    Examples
    --------
    >>> import ebformula as ebf
    >>> results = ebf.EBModel([-3.0, -1.0, 1.0, 3.0, 0.0], se=1.0).fit(ebf.JamesStein())
    >>> results.gamma_curve([1.0]).round(6).tolist()
    [0.9]
    """

    @property
    def name(self) -> str:
        """``"james-stein"``."""
        return "james-stein"

    @property
    def description(self) -> str:
        """For a paper."""
        return "the positive-part James-Stein rule, which shrinks every unit by one factor"

    def fit(self, sample: Sample) -> Fit:
        """Fit β, and size the residuals."""
        freedom = stein_freedom(sample, self.name)
        squares, beta, _ = sample.profile().scan(1 / sample.units.compression.nodes[None])
        return JamesSteinFit(self, sample, beta[0], 1 - freedom / np.maximum(squares, freedom))


@dataclass(frozen=True, eq=False)
class JamesSteinFit(WeightedFit):
    """One γ for all units."""

    gamma: Array  # (B, 1)

    def predict(self, sample: Sample) -> LinearPosterior:
        """Shrink every unit by the same factor."""
        return LinearPosterior.of(sample, self.trend(sample), self.gamma)

    def gamma_curve(self, variance: Array) -> Array:
        """A constant."""
        return np.full(len(variance), self.gamma[0, 0])

    def weights(self) -> Array:
        """1/σ²."""
        return 1 / self.sample.variance[None]

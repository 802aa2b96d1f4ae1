"""Hierarchical Bayes with flat priors on β and A, by quadrature."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from ebformula.estimators.fay_herriot import FayHerriot
from ebformula.estimators.linear import RegressionFit, stein_freedom
from ebformula.estimators.variance import ceiling, deviance, precision
from ebformula.numerics.arrays import Array, pieces
from ebformula.numerics.basis import Basis
from ebformula.numerics.gram import Factor
from ebformula.numerics.mixtures import Distributions, Mixture
from ebformula.numerics.search import Curve
from ebformula.posteriors.base import LinearPosterior
from ebformula.protocol import Estimator, Fit
from ebformula.sample import Sample

_legendre = cache(np.polynomial.legendre.leggauss)


@dataclass(frozen=True)
class HierarchicalBayes(Estimator):
    """The Fay-Herriot model averaged over the posterior of β and A, under the harmonic prior.

    With flat priors, A's posterior is proportional to the restricted likelihood, and each unit's
    is a mixture of normals over A. ``mse`` is the true posterior variance, and
    ``interval="credible"`` gives its quantiles. ``prior_variance`` is A's posterior median.
    It needs n > p + 2 (Morris and Tang 2011).

    Examples
    --------
    >>> import ebformula as ebf
    >>> results = ebf.EBModel([1.0] * 6, se=1.0).fit(ebf.HierarchicalBayes())
    >>> round(float(results.gamma.iloc[0]), 4)
    0.4
    """

    @property
    def name(self) -> str:
        """``"hb"``."""
        return "hb"

    @property
    def description(self) -> str:
        """For a paper."""
        return (
            "hierarchical Bayes under a normal model, with flat priors on its coefficients and "
            "variance"
        )

    def fit(self, sample: Sample) -> Fit:
        """Lay Gauss-Legendre nodes in log(A + min σ²) over the posterior's mass."""
        freedom = stein_freedom(sample, self.name)
        profile = sample.profile()
        units, shift = profile.compression, profile.compression.smallest
        # Few units give A a long tail; with many, the integrands hardly vary across its range.
        count, depth = (96, 60.0) if freedom < 10 else (48, 40.0) if freedom < 2000 else (20, 26.0)
        curve = Curve.through(
            lambda A: deviance(profile, A, restricted=True) - 2 * np.log(A + shift),
            ceiling(profile, freedom) * np.exp(depth / freedom + 2),
            shift,
        )
        ends = np.log1p(np.stack(curve.window(depth, halvings=6), axis=1) / shift)
        nodes, widths = _legendre(count)
        A_values = shift * np.expm1(ends[:, :1] + np.diff(ends) * (nodes + 1) / 2)
        heights = curve(A_values)
        weights = widths * np.exp((heights.min(axis=1, keepdims=True) - heights) / 2)
        weights /= weights.sum(axis=1, keepdims=True)
        betas = profile.fit(1 / (A_values.T[..., None] + units.nodes)).swapaxes(0, 1)
        beta = np.einsum("bj,bjp->bp", weights, betas)
        return HierarchicalFit(self, sample, beta, betas, A_values, weights, curve)


@dataclass(frozen=True, eq=False)
class HierarchicalFit(RegressionFit):
    """J values of A, each with its β and its posterior weight."""

    betas: Array  # (B, J, p)
    A_values: Array  # (B, J)
    weights: Array  # (B, J)
    curve: Curve  # −2 log posterior density of log(A + min σ²)

    @cached_property
    def factor(self) -> Factor:
        """X′V⁻¹X at each A."""
        units = self.sample.units.compression
        return units.factor(precision(units, self.A_values))

    def _given_A(self, basis: Basis, sample: Sample, rows: slice) -> tuple[Array, Array]:
        """b and the posterior mean of some rows at each A: both (B, J, m)."""
        b = 1 / (1 + self.A_values[..., None] / sample.variance[rows])
        betas, z = self.betas.reshape(self.A_values.size, basis.rank), sample.z[:, None, rows]
        return b, z + b * (basis.take(rows).times(betas).reshape(b.shape) - z)

    def distributions(self, sample: Sample) -> Distributions:
        """Each unit's posterior: normal given A, with variance Ab + b²·Var(x′β)."""
        basis = self.basis_for(sample)

        def at(rows: slice) -> Mixture:
            b, means = self._given_A(basis, sample, rows)
            fitted = basis.take(rows).leverage(self.factor).reshape(b.shape)
            variances = b * (self.A_values[..., None] + b * fitted)
            return Mixture(self.weights[..., None], means, variances)

        return Distributions(sample.n, self.A_values.size, at)

    def predict(self, sample: Sample) -> "HierarchicalPosterior":
        """Average the estimates, and γ, over A."""
        basis = self.basis_for(sample)
        b, mean = averages = np.empty((2, len(self.beta), sample.n))
        for rows in pieces(sample.n, 2 * self.A_values.size):
            for average, values in zip(averages, self._given_A(basis, sample, rows), strict=True):
                average[:, rows] = (self.weights[:, None] @ values)[:, 0]
        gamma = np.maximum(1 - b, 0) * sample.observed
        return HierarchicalPosterior(sample, mean, basis.times(self.beta), gamma, self)

    def predict_unsampled(self, sample: Sample) -> "HierarchicalPosterior":
        """The predictive distribution, which an infinite σ² gives."""
        return self.predict(sample)

    def gamma_curve(self, variance: Array) -> Array:
        """E[A/(A + σ²)]."""
        A_values = self.A_values[0, :, None]
        return self.weights[0] @ (A_values / (A_values + variance))

    @property
    def mse_source(self) -> str:
        """What `mse` is."""
        return "the posterior variance"

    def mse(self, rows: Sample | None) -> Array:
        """The posterior variance. Without a z of its own, a unit has one only if n > p + 4."""
        sample = rows or self.sample
        if not sample.observed and self.sample.n <= self.beta.shape[1] + 4:
            return np.full((1, sample.n), np.inf)
        return self.distributions(sample).map(lambda at, _: at.variance(), cost=2)

    def covariance(self) -> Array:
        """The posterior covariance of β."""
        gaps = self.betas[0] - self.beta[0]
        return self.factor.mean_inverse(self.weights[0]) + (gaps.T * self.weights[0]) @ gaps

    def quantiles(self, levels: list[float]) -> Array:
        """Quantiles of A's posterior."""
        shift = self.curve.shift
        low, high = np.log1p(self.A_values[0, [0, -1]] / shift)
        edges = np.linspace(low, high, 4001)
        heights = self.curve(shift * np.expm1(edges[1:] / 2 + edges[:-1] / 2)[None])[0]
        mass = np.append(0, np.cumsum(np.exp((heights.min() - heights) / 2)))
        return shift * np.expm1(np.interp(levels, mass / mass[-1], edges))

    def prior_variance_interval(self, alpha: float) -> tuple[float, float]:
        """The equal-tailed credible interval."""
        low, high = self.quantiles([alpha / 2, 1 - alpha / 2])
        return float(low), float(high)


@dataclass(frozen=True, eq=False)
class HierarchicalPosterior(LinearPosterior):
    """A mixture over A of normal posteriors."""

    fit: HierarchicalFit

    @property
    def prior_variance(self) -> Array:
        """The posterior median of A, whose mean may be infinite."""
        return self.fit.quantiles([0.5])[None]

    def priors(self) -> Distributions:
        """The normal prior at A's posterior mode, which is REML's estimate."""
        A = FayHerriot().fit_constant(self.fit.sample).A
        return Distributions.normal(self.prior_mean, A[:, None])

    def distributions(self, variance: Callable[[], Array]) -> Distributions:
        """Each unit's posterior, which has a variance of its own."""
        return self.fit.distributions(self.sample)

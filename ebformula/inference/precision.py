"""A test of whether a unit's precision predicts its effect."""

from dataclasses import dataclass

import numpy as np

from ebformula.numerics.arrays import Array
from ebformula.protocol import Fit


@dataclass(frozen=True)
class ChiSquareTest:
    """A test statistic with a χ² distribution.

    Attributes
    ----------
    statistic : float
    df : int
    """

    statistic: float
    df: int

    @property
    def pvalue(self) -> float:
        """The upper tail probability."""
        from scipy.special import chdtrc

        return float(chdtrc(self.df, self.statistic))


def precision_test(normal: Fit) -> ChiSquareTest | None:
    """The score test for adding a quadratic in log σ to the prior mean of a normal model.

    None if there is nothing to test: σ is constant, or the covariates already span those terms.
    """
    posterior, sample = normal.posterior(), normal.sample
    logs = np.log(sample.variance)
    if np.ptp(logs) < 1e-9 or posterior.prior_variance is None:
        return None
    weights = 1 / (posterior.prior_variance + sample.variance)
    logs = (logs - logs.mean()) / logs.std()
    terms = np.stack([logs, logs**2])
    size = np.sum(terms**2 * weights)
    # The constant is taken out even where the model has none: a wrong level is not the question.
    terms = _unexplained(normal, np.vstack([np.ones(sample.n), terms]), weights)
    constant, terms = terms[0], terms[1:]
    if (length := np.sum(constant**2 * weights)) > 1e-9 * weights.sum():
        terms = terms - np.outer((terms * weights) @ constant / length, constant)
    information, axes = np.linalg.eigh((terms * weights) @ terms.T)
    kept = information > 1e-9 * size
    scores = axes.T @ (terms * weights) @ (sample.z - posterior.prior_mean)[0]
    statistic = float(np.sum(scores[kept] ** 2 / information[kept]))
    return ChiSquareTest(statistic, int(kept.sum())) if kept.any() else None


def _unexplained(normal: Fit, terms: Array, weights: Array) -> Array:
    """The terms' residuals on the covariates, if the prior mean is linear in those."""
    if normal.coefficients() is None:
        return terms
    basis = normal.sample.units.basis
    return terms - basis.times(basis.solve(terms, weights))

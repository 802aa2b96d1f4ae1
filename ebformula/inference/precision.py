"""A test of whether a unit's precision predicts its effect."""

from dataclasses import dataclass

import numpy as np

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

    With estimated standard errors it is in the log of the sample size instead.

    None if there is nothing to test: σ is constant, or the covariates already span those terms.
    """
    posterior, sample = normal.posterior(), normal.sample
    predictor = sample.errors.predictor
    logs = np.log(sample.variance if predictor is None else predictor)
    if np.ptp(logs) < 1e-9 or posterior.prior_variance is None:
        return None
    logs = (logs - logs.mean()) / logs.std()
    terms = np.stack([np.ones(sample.n), logs, logs**2])
    weighted = terms / (posterior.prior_variance + sample.variance)
    information, scores = weighted @ terms.T, weighted @ (sample.z - posterior.prior_mean)[0]
    negligible = 1e-8 * information.trace()
    if (projected := normal.project(terms)) is not None:
        information, scores = projected @ terms.T, projected @ sample.z[0]
    elif (coefficients := normal.coefficients()) is not None:
        overlap = sample.units.basis.cross(weighted)
        information -= overlap @ coefficients.covariance @ overlap.T
    # The constant is taken out even where the model has none: a wrong level is not the question.
    if information[0, 0] > negligible:
        slopes = information[0] / information[0, 0]
        information = information - np.outer(slopes, information[0])
        scores = scores - slopes * scores[0]
    sizes, axes = np.linalg.eigh(information[1:, 1:])
    kept = sizes > negligible
    statistic = float(np.sum((scores[1:] @ axes)[kept] ** 2 / sizes[kept]))
    return ChiSquareTest(statistic, int(kept.sum())) if kept.any() else None

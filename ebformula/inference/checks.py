"""Checks of the model against the data that it was fitted to."""

import numpy as np

from ebformula.inference.analysis import SubsetAnalysis
from ebformula.inference.precision import ChiSquareTest
from ebformula.numerics.arrays import Array, Matrix, bulk
from ebformula.numerics.mixtures import Mixture
from ebformula.posteriors.base import Posterior

_SHAPIRO_LIMIT = 5_000  # the largest sample for which its p-value is accurate
_BINS, _DRAWN = 160, 1_000  # for a picture of the prior, and the units that it averages over


def standardised_residuals(part: SubsetAnalysis) -> Array:
    """(z − m)/√(A + σ² − Var m) under the normal model: standard normal if that model holds."""
    if (own := part.analysis.normal.standardised_residuals()) is not None:
        return own
    normal = part.normal_posterior
    total = normal.A + normal.sample.variance
    fitted = part.analysis.normal.prior_mean_variance(None)
    variance = total if fitted is None else np.maximum(total - fitted, 1e-9 * total)
    return ((normal.sample.z - normal.prior_mean) / np.sqrt(variance))[0]


def normality(residuals: Array) -> tuple[float, float, float]:
    """Skewness, kurtosis, and the p-value of Shapiro-Wilk or, in a large sample, Jarque-Bera."""
    from scipy import stats

    if len(residuals) < 3 or np.ptp(residuals) < 1e-6:
        return np.nan, np.nan, np.nan
    test = stats.shapiro if len(residuals) <= _SHAPIRO_LIMIT else stats.jarque_bera
    kurtosis = stats.kurtosis(residuals, fisher=False)
    return float(stats.skew(residuals)), float(kurtosis), float(test(residuals).pvalue)


def brown_test(part: SubsetAnalysis) -> ChiSquareTest:
    """Σ (z − θ̂)²/(σ² + MSE) against χ²_n (Brown, Chambers, Heady and Heasman 2001)."""
    posterior, sample = part.posterior, part.normal_posterior.sample
    statistic = np.sum((sample.z - posterior.mean) ** 2 / (sample.variance + part.mse))
    return ChiSquareTest(float(statistic), sample.n)


def sure_curve(posterior: Posterior) -> tuple[Array, Array]:
    """Values of A, and the SURE of the normal prior's rule at each, about this prior mean."""
    sample = posterior.sample
    units = sample.units.without_covariates().loss_compression
    squares = units.total((sample.z - posterior.prior_mean) ** 2)[0]
    typical, total = np.median(sample.variance), squares.sum() / sample.n
    A = np.geomspace(typical / 300, 30 * max(total, typical), 300)
    b = units.nodes / (A[:, None] + units.nodes)
    return A, (b**2 @ squares + (1 - 2 * b) @ (units.nodes * units.count)) / sample.n


def prior_density(part: SubsetAnalysis, offset: Array, direct: Array) -> tuple[Array, Array]:
    """Fine bins over the bulk of the direct estimates, and the fitted prior's density in each."""
    low, high = bulk(direct, np.sqrt(part.posterior.sample.variance.mean()))
    edges = np.linspace(low, high, _BINS + 1)

    def above(prior: Mixture, rows: slice) -> Array:
        some = slice(None, None, len(direct) // _DRAWN + 1)
        weights, means, variances = np.broadcast_arrays(
            prior.weights, prior.means + offset[rows], prior.variances
        )
        thinned = Mixture(weights[..., some], means[..., some], variances[..., some])
        tails = [(thinned.weights * thinned.above(edge)).sum() for edge in edges]
        return np.array([*tails, thinned.weights.sum()])[:, None]

    priors = part.posterior.priors() or part.true_posterior.priors()
    *tails, count = priors.map(above).sum(axis=1)
    return edges, -np.diff(tails) / count / np.diff(edges)


def moran(values: Array, neighbours: Matrix) -> tuple[float, float]:
    """Moran's I on row-standardised weights, and its upper p-value under random placing.

    The variance is that of Cliff and Ord (1981).
    """
    from scipy import sparse
    from scipy.special import ndtr

    totals, n, centred = neighbours.sum(axis=1), len(values), values - values.mean()
    if n < 4 or not totals.any() or not centred.any():
        return np.nan, np.nan
    W = sparse.diags_array(1 / np.where(totals > 0, totals, 1)) @ neighbours
    s0, s1, s2 = W.sum(), ((W + W.T) ** 2).sum() / 2, np.sum((W.sum(axis=0) + W.sum(axis=1)) ** 2)
    statistic = n / s0 * (centred @ (W @ centred)) / (centred @ centred)
    kurtosis = n * np.sum(centred**4) / (centred @ centred) ** 2
    square = n * ((n**2 - 3 * n + 3) * s1 - n * s2 + 3 * s0**2) - kurtosis * (
        (n**2 - n) * s1 - 2 * n * s2 + 6 * s0**2
    )
    variance = square / ((n - 1) * (n - 2) * (n - 3) * s0**2) - (n - 1) ** -2
    return float(statistic), float(
        ndtr(-(statistic + 1 / (n - 1)) / np.sqrt(max(variance, 1e-300)))
    )

"""What it would cost to shrink estimates as if their errors were independent.

The cost is the expected squared error of the rule that knows only the variances, over that of the
rule that knows V, for true values that are independent with the variance that the data suggest.
Only contrasts count, so neither does the correlation that centring causes.
"""

from collections.abc import Callable

import numpy as np

from ebformula.errors import InputError
from ebformula.numerics.arrays import Array, transpose

_TOLERATED = 1.1
_EXACT_UP_TO = 1_000  # units; with more, traces are taken on a few fixed vectors of signs
_PROBES = 4

Product = Callable[[Array], Array]


def check_cost(cost: float, cause: str, formula: str) -> None:
    """Refuse a cost that is too high, saying what to write."""
    if cost > _TOLERATED:
        raise InputError(
            f"The estimates' errors are correlated through {cause}. Shrinking them by their "
            f"standard errors alone would raise the expected squared error by about {cost - 1:.0%}"
            f'. Pass return_cov=True to get (frame, V), and fit ebf.eb("{formula}", frame).'
        )


def centred(times: Product) -> Product:
    """The product with the covariance of the estimates about their mean."""
    return lambda vectors: _centre(times(_centre(vectors)))


def cost_across_units(z: Array, variances: Array, times: Product) -> float:
    """The cost for one outcome. `times` multiplies a matrix by V."""
    k, size = len(z), np.median(variances)
    if k < 3 or not size > 0:
        return 1.0
    z, variances = _centre(z) / np.sqrt(size), np.maximum(variances / size, 1e-12)
    contrasts = centred(lambda vectors: times(vectors) / size)
    full = (_Exact if k <= _EXACT_UP_TO else _Probed)(z, variances, contrasts)

    def scatter(A: float) -> float:
        weights = 1 / (A + variances)
        return float(weights @ (z - weights @ z / weights.sum()) ** 2)

    # A variance too small to be told from zero is taken to be its own standard error.
    least = np.sqrt(2 / np.sum((1 / (variances + np.quantile(variances, 0.25))) ** 2)) / 2
    A = _signal(full.scatter, z, least)

    def error(assumed: float) -> float:
        gamma = (assumed / (assumed + variances))[:, None]
        # The transpose of z → m + γ(z − m), where m is the mean weighted by γ.
        rule = gamma * full.probes + gamma / gamma.sum() * ((1 - gamma).T @ full.probes)
        return float(A * np.sum((rule - full.probes) ** 2) + np.sum(rule * contrasts(rule)))

    # Correlated errors also mislead the estimate of the signal's variance.
    return max(error(A), error(_signal(scatter, z, least))) / full.error(A)


def cost_across_outcomes(z: Array, blocks: Array) -> float:
    """The greatest cost for any outcome, from (k, m) estimates and their (k, m, m) covariances."""
    k, m = z.shape
    if k <= m + 1:
        return 1.0
    size = np.sqrt(np.median(blocks.diagonal(axis1=1, axis2=2), axis=0))
    z, blocks = z / size, blocks / np.outer(size, size)
    diagonals = blocks * np.eye(m)
    weights = 1 / (np.trace(blocks, axis1=1, axis2=2) + m + np.var(z, axis=0).sum()) ** 2

    def signal(noise: Array) -> Array:
        moments = np.cov(z.T, aweights=weights) - np.average(noise, axis=0, weights=weights)
        values, vectors = np.linalg.eigh(moments)
        return (vectors * np.maximum(values, np.sqrt(2 / k))) @ vectors.T

    def error(assumed: Array, noise: Array) -> Array:
        rule = assumed @ np.linalg.inv(assumed + noise)
        rest = np.eye(m) - rule
        total = rest @ truth @ transpose(rest) + rule @ blocks @ transpose(rule)
        return total.sum(axis=0).diagonal()

    truth = signal(blocks)
    return float(np.max(error(signal(diagonals), diagonals) / error(truth, blocks)))


class _Exact:
    """The rule that knows V, from its eigenvalues."""

    def __init__(self, z: Array, variances: Array, times: Product) -> None:
        self.probes = _centre(np.eye(len(z)))
        values, vectors = np.linalg.eigh(times(self.probes))
        self.values, self.squares = np.maximum(values, 0), (z @ vectors) ** 2

    def scatter(self, A: float) -> float:
        return float(np.sum(self.squares / (A + self.values)))

    def error(self, A: float) -> float:
        return float(np.sum(A * self.values / (A + self.values)))


class _Probed:
    """The same by conjugate gradients, for a V that is too large to write out."""

    def __init__(self, z: Array, variances: Array, times: Product) -> None:
        self.z, self.variances, self.times = z, variances, times
        self.probes = _centre(np.random.default_rng(0).choice([-1.0, 1.0], (len(z), _PROBES)))

    def scatter(self, A: float) -> float:
        return float(self.z @ self._solve(A, self.z))

    def error(self, A: float) -> float:
        pairs = zip(self.probes.T, self.times(self.probes).T, strict=True)
        return float(sum(A * probe @ self._solve(A, product) for probe, product in pairs))

    def _solve(self, A: float, vector: Array) -> Array:
        from scipy.sparse.linalg import LinearOperator, cg

        shape = (len(vector), len(vector))
        total = LinearOperator(shape, lambda x: A * x + self.times(x[:, None])[:, 0], dtype=float)
        guess = LinearOperator(shape, lambda x: x / (A + self.variances), dtype=float)
        return cg(total, vector, rtol=1e-4, maxiter=500, M=guess)[0]


def _signal(scatter: Callable[[float], float], z: Array, least: float) -> float:
    """Paule and Mandel's variance, at which the weighted scatter is its degrees of freedom."""
    from scipy.optimize import brentq

    freedom = len(z) - 1
    if scatter(least) <= freedom:
        return least
    bounds = np.log([least, 2 * float(z @ z) / freedom])
    return float(np.exp(brentq(lambda x: np.log(scatter(np.exp(x)) / freedom), *bounds, xtol=1e-3)))


def _centre(values: Array) -> Array:
    return values - values.mean(axis=0)

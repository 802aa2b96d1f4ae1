"""The critical value of robust intervals (Armstrong, Kolesár and Plagborg-Møller 2022)."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from ebformula.errors import InputError
from ebformula.numerics.arrays import Array, pieces

_TABLE_FROM = 2_000  # values with one kappa and alpha, above which a table is quicker
_POINTS = np.linspace(0, 1, 12)


def robust_critical_value(
    m2: ArrayLike, kappa: ArrayLike = np.inf, alpha: ArrayLike = 0.05
) -> Array | float:
    """The least χ for which ``|N(t, 1)| > χ`` with average probability at most `alpha`.

    The average is over any law of the normalised bias t that has E t² = m2 and E t⁴ ≤ kappa·m2²
    (Armstrong, Kolesár and Plagborg-Møller 2022). The arguments broadcast. More than 2,000 values
    of `m2` with one `kappa` and `alpha` are interpolated, to about six digits.

    Parameters
    ----------
    m2 : array_like
        The second moment of the bias, in standard errors: σ²/A for the normal prior's rule.
    kappa : array_like
        A bound on its kurtosis, at least 1. Infinity means no bound.
    alpha : array_like
        One less the coverage.

    Examples
    --------
    >>> robust_critical_value([0.0, 1.0]).round(3).tolist()
    [1.96, 3.259]
    """
    try:
        moments, kurtosis, level = (np.asarray(x, dtype=float) for x in (m2, kappa, alpha))
        shape = np.broadcast_shapes(moments.shape, kurtosis.shape, level.shape)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"m2, kappa and alpha must be numbers of matching shapes: {error}"
        ) from error
    if not (np.all(moments >= 0) and np.all(kurtosis >= 1) and np.all((level > 0) & (level < 1))):
        raise InputError("m2 must be at least 0, kappa at least 1, and alpha between 0 and 1.")
    if moments.size > _TABLE_FROM and kurtosis.size == level.size == 1:
        ratio: Array = inflation(kurtosis.item(), level.item(), spacing=0.02)(moments).reshape(
            shape
        )
    else:
        flat = [np.broadcast_to(x, shape).ravel() for x in (moments, kurtosis, level)]
        ratio = np.empty(len(flat[0]))
        for rows in pieces(len(ratio), 32):
            ratio[rows] = _solve(*(x[rows] for x in flat))
        ratio = ratio.reshape(shape)
    values = ratio * np.sqrt(1 + moments)
    return values if shape else float(values)


@lru_cache(maxsize=256)
def inflation(kappa: float, alpha: float, spacing: float = 0.25) -> Callable[[Array], Array]:
    """m2 → χ/√(1 + m2), which stays finite as m2 → ∞, interpolated in log m2."""
    from scipy.interpolate import CubicSpline

    knots = np.concatenate([np.arange(-16, -6, 4 * spacing), np.arange(-6, 8, spacing)])
    knots = np.concatenate([knots, np.arange(8, 32.1, 4 * spacing)])
    spline = CubicSpline(knots, _solve(np.exp(knots), *np.full((len(knots), 2), [kappa, alpha]).T))
    return lambda m2: spline(np.log(np.clip(m2, np.exp(knots[0]), np.exp(knots[-1]))))


def _solve(m2: Array, kappa: Array, alpha: Array) -> Array:
    """χ/√(1 + m2), by false position with the Illinois correction."""
    from scipy.special import ndtri

    m2, kappa = np.clip(m2, 1e-30, 1e16), np.minimum(kappa, 1e40)

    def excess(chi: Array) -> Array:
        return ndtri(np.clip(_worst_case(m2, kappa, chi), 1e-300, 1 - 1e-16)) - ndtri(alpha)

    # A point mass bounds χ from below; Chebyshev's and Cantelli's inequalities, from above.
    old = np.maximum(-ndtri(alpha / 2), np.sqrt(m2) - ndtri(alpha))
    cantelli = np.sqrt(m2 * (1 + np.sqrt(2 * (kappa - 1) / alpha))) - ndtri(alpha / 4)
    new = np.minimum(np.sqrt((1 + m2) / alpha) + 1, cantelli)
    at_old, at_new = excess(old), excess(new)
    for _ in range(60):
        moving = (np.abs(at_new) > 1e-8) & (np.abs(new - old) > 1e-9 * new) & (at_new != at_old)
        if not moving.any():
            break
        chi = new - moving * at_new * (new - old) / np.where(moving, at_new - at_old, 1)
        at_chi = excess(chi)
        crossed = at_chi * at_new < 0
        old, at_old = np.where(crossed, new, old), np.where(crossed, at_new, at_old / 2)
        new, at_new = chi, at_chi
    return new / np.sqrt(1 + m2)


def _worst_case(m2: Array, kappa: Array, chi: Array) -> Array:
    """The largest non-coverage. A law on two points attains it, the upper one not far from χ."""
    root = np.sqrt(m2)
    low, high = np.maximum(root, chi - 4), np.maximum(root, chi) + 7
    for _ in range(6):
        points = low[:, None] + (high - low)[:, None] * _POINTS
        values = _noncoverage(points, m2[:, None], kappa[:, None], chi[:, None])
        best, gap = points[np.arange(len(chi)), values.argmax(axis=1)], (high - low) * _POINTS[1]
        low, high = np.maximum(best - gap, root), best + gap
    # The maximum often sits on the kink where the bound on the kurtosis starts to bind.
    return np.maximum(values.max(axis=1), _noncoverage(np.sqrt(kappa * m2), m2, kappa, chi))


def _noncoverage(upper: Array, m2: Array, kappa: Array, chi: Array) -> Array:
    """Under the two-point law with this upper bias, and the least lower one that kappa allows."""
    from scipy.special import ndtr

    rise = np.maximum(upper**2 - m2, 1e-30 * m2)
    fall = np.minimum(m2, (kappa - 1) * m2**2 / rise)
    lower, share = np.sqrt(m2 - fall), fall / (fall + rise)
    far, near = (ndtr(bias - chi) + ndtr(-bias - chi) for bias in (upper, lower))
    return share * far + (1 - share) * near

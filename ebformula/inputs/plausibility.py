"""Checks of the fitted rows as a whole, for mistakes that no single value shows."""

import numpy as np
import pandas as pd

from ebformula.errors import warn
from ebformula.inputs.messages import refuse
from ebformula.inputs.missing_codes import Extent
from ebformula.numerics.arrays import Array

_SE_RATIO = 1e12
_LEAST_EVENTS = 1.5


def check_spread(z: Array, variance: Array, index: pd.Index, z_name: str, se_name: str) -> None:
    """Check the standard errors against one another, and against the spread of z."""
    if variance.max() > _SE_RATIO**2 * variance.min():
        far = np.abs(np.log(variance / np.median(variance))) >= np.log(_SE_RATIO)
        problem = f"{se_name!r} spans more than 12 orders of magnitude; it is extreme"
        refuse(
            far, index, problem, 'Use 0 with zero_se="exact" for a known value, or NaN for none.'
        )
    weights, freedom = 1 / variance, len(z) - 1
    ratio = (z - weights @ z / weights.sum()) ** 2 @ weights / max(freedom, 1)
    # Chernoff's bound on the chance of so small a χ², were the standard errors right.
    if 1e-20 < ratio < 0.25 and freedom / 2 * (np.log(ratio) + 1 - ratio) < np.log(1e-5):
        warn(
            f"The standard errors from {se_name!r} are far too large for the spread of "
            f"{z_name!r}: noise alone would scatter it {ratio**-0.5:.3g} times as widely. Likely "
            "causes: percent against a proportion, variances or standard deviations in place of "
            "standard errors, or a group code after the bar (fixed effects are C(g))."
        )


def check_events(share: Array, size: Array, z_name: str) -> None:
    """Warn where events are too rare for the arcsine of a share to be nearly normal."""
    overall = np.average(share, weights=size)
    events = np.median(size) * min(overall, 1 - overall)
    if events < _LEAST_EVENTS:
        warn(
            f"A typical unit expects only {events:.2g} of the rarer outcome of {z_name!r}. With "
            f"fewer than {_LEAST_EVENTS}, the arcsine is far from normal: the estimates are "
            "biased and their MSE is too small. Drop transform= to use the binomial likelihood."
        )


def without_rounding(se: Array, z: Array | float = 0.0) -> Array:
    """A copy, with 0 for each standard error that is only the rounding error of a zero.

    That is 10⁻¹⁶ of z where the spread of equal numbers was taken about their mean, and 10⁻⁸ of
    z where it came from a sum of squares.
    """
    own, values, se = Extent.of(se), Extent.of(np.atleast_1d(z)), se.copy()
    # The cheap test keeps ordinary data from paying for a median.
    if own.low > 1e-6 * max(own.high, values.high, -values.low, 0):
        return se
    size = np.abs(z)
    se[(se < 2e-15 * size) & np.isfinite(size)] = 0
    if len(positive := se[(se > 0) & (se < np.inf)]):
        typical = np.median(positive)
        se[(se < 1e-13 * typical) | ((se < 3e-8 * size) & (se < 1e-7 * typical))] = 0
    return se

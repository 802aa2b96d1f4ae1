"""A factor's effects and standard errors, from a statsmodels or pyfixest regression."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.inputs.messages import listing
from ebformula.numerics.arrays import Array
from ebformula.prepare.covariance import Covariance, check_dense, labelled
from ebformula.prepare.from_pyfixest import is_pyfixest, read_pyfixest
from ebformula.prepare.from_statsmodels import read_statsmodels
from ebformula.prepare.independence import Product, centred, check_cost, cost_across_units
from ebformula.prepare.noise import Membership, Noise
from ebformula.prepare.regression import Regression
from ebformula.prepare.residuals import Source
from ebformula.prepare.spread import Draws, cells_of, likelier_shape
from ebformula.prepare.within import Within

_AGREEMENT = 1e-4  # well above what an iterative sweep leaves
_COLLAPSED = 0.1  # of the classical variance, below which a robust one is not believed


def effects_frame(results: Any, term: str, return_cov: bool = False) -> Any:
    """Each level's effect about the mean of the levels, with its standard error.

    The reference level is included, and the result does not depend on how the factor was coded.
    A classical covariance is used as it is. So is a robust or clustered one, if every level has
    30 degrees of freedom of its own. Otherwise the levels' variances are freed of their bias and
    pooled, the small levels' most. Shrink the effects with ``"effect ~ 1 | se"``.

    Parameters
    ----------
    results : statsmodels or pyfixest results
        A model fitted from a formula. It may not be clustered on the factor itself.
    term : str
        The factor, as the formula has it: ``"C(teacher)"``, or ``"teacher"`` if it is absorbed.
    return_cov : bool
        Also return the effects' covariance, for ``"effect ~ 1 | cov(V)"``. Without it, errors
        that are too correlated to be shrunk by their standard errors alone are refused.

    Returns
    -------
    frame : DataFrame
        Indexed by level, with ``effect``; ``se``; ``n``, the effective number of rows or
        clusters; and ``df``, the degrees of freedom behind ``se``.
    V : DataFrame
        With `return_cov`. It is singular, since the effects add up to zero.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> pupils = pd.DataFrame({"score": [1.0, 3, 4, 6, 7, 9], "teacher": list("aabbcc")})
    >>> effects = effects_frame(smf.ols("score ~ C(teacher)", pupils).fit(), "C(teacher)")
    >>> effects["effect"].round(6).abs().to_dict()
    {'a': 3.0, 'b': 0.0, 'c': 3.0}
    """
    if not isinstance(term, str):
        raise InputError(f'term must be a string, such as "C(teacher)"; got {term!r}.')
    regression = (read_pyfixest if is_pyfixest(results) else read_statsmodels)(results, term)
    unit, levels = regression.records.unit, regression.levels
    if len(unit) < 2:
        raise InputError(f"{term} has only one level, so it has no effects to compare.")
    if return_cov:
        check_dense(len(levels), "their centring")
    fit = Within(regression.records)
    _check_reproduced(regression, fit)
    errors = (_sandwich if regression.errors == "sandwich" else _unpooled)(regression, fit)
    effects = regression.effects
    effects = fit.estimates - fit.estimates.mean() if effects is None else effects
    if (bad := ~(np.isfinite(effects + errors.variances) & (errors.variances > 0))).any():
        raise InputError(
            f"The regression gives no positive, finite variance for {listing(unit.levels[bad])} "
            f"of {unit.name!r}. Check that it converged, and has rows to spare."
        )
    table = {"effect": effects, "se": np.sqrt(errors.variances), "n": errors.n, "df": errors.df}
    frame = pd.DataFrame(table, unit.levels, dtype=float).reindex(levels).fillna({"n": 0, "df": 0})
    if return_cov:
        V = labelled(errors.times(np.eye(len(unit))), unit.levels)
        return frame, V.reindex(index=levels, columns=levels, fill_value=0.0)
    cost = cost_across_units(effects, _uncentred(errors.variances), errors.times)
    check_cost(cost, "the other terms of the regression, or its clusters", "effect ~ 1 | cov(V)")
    return frame


@dataclass(frozen=True, eq=False)
class _Errors:
    """The covariance of the centred effects: its diagonal, and the product with it."""

    variances: Array
    times: Product
    n: Array
    df: Array | float

    @classmethod
    def stated(cls, V: Array, n: Array, df: Array | float) -> "_Errors":
        return cls(V.diagonal(), lambda vectors: V @ vectors, n, df)

    @classmethod
    def centring(cls, covariance: Covariance, n: Array, df: Array | float) -> "_Errors":
        with_mean = covariance.times(np.full((len(n), 1), 1 / len(n)))[:, 0]
        variances = covariance.diagonal() - 2 * with_mean + with_mean.mean()
        return cls(variances, centred(covariance.times), n, df)


def _check_reproduced(regression: Regression, fit: Within) -> None:
    ours, theirs = fit.weights @ fit.residuals**2, regression.squares
    if theirs is not None and not np.isclose(ours, theirs, rtol=_AGREEMENT, atol=0):
        raise InputError(
            f"Fitting the regression's rows again gives a residual sum of squares of {ours:.6g}, "
            f"where it has {theirs:.6g}. Check that it converged, and that its data is unchanged."
        )


def _unpooled(regression: Regression, fit: Within) -> _Errors:
    """A covariance that does not rest on each level's own residuals, or has plenty of them."""
    n = Draws.of(fit, None).size if regression.is_linear else fit.unit.sums()
    if regression.covariance is None:
        if not regression.is_linear:
            return _classical(fit, 1.0, n, np.inf)
        df = (regression.count or len(fit.weights)) - len(fit.swept) - fit.rank
        return _classical(fit, fit.weights @ fit.residuals**2 / df if df > 0 else np.nan, n, df)
    errors = _Errors.stated(regression.covariance, n, regression.df)
    if regression.errors == "other" and regression.scale is not None:
        classical = _classical(fit, regression.scale, n, regression.df)
        if np.median(errors.variances / classical.variances) < _COLLAPSED:
            raise InputError(
                f"The standard errors of {fit.unit.name!r} are a small fraction of the classical "
                "ones, as when they are clustered on the factor itself, or its lags span whole "
                'levels. Use cov_type="HC1", or clusters within the levels.'
            )
    return errors


def _classical(fit: Within, scale: float, n: Array, df: float) -> _Errors:
    source = Source.of_rows(scale / fit.weights)
    return _Errors.centring(Covariance.of(fit, [source]), n, df)


def _sandwich(regression: Regression, fit: Within) -> _Errors:
    """The robust covariance where that is sound, and otherwise the pooled one."""
    rows, clusters = len(fit.weights), regression.clusters
    cells = None if clusters is None else cells_of(fit.unit, clusters)
    shape = likelier_shape(fit) if regression.is_linear else 1 / fit.weights
    noise = Noise(fit, Membership(np.arange(rows), rows, clusters, cells), shape)
    n, df = noise.spread.draws.size, noise.spread.df
    if not noise.is_sound():
        noise.warn_if_guessed()
        return _Errors.centring(Covariance.of(fit, noise.modelled().values()), n, noise.pooled[1])
    if regression.covariance is not None:
        return _Errors.stated(regression.covariance, n, df)
    covariance = Covariance.of(fit, noise.sandwich(regression.inflation).values())
    return _Errors.centring(covariance, n, df)


def _uncentred(variances: Array) -> Array:
    """The variances of independent estimates that would have these about their mean."""
    k = len(variances)
    own = (variances - variances.mean() / (k - 1)) * k / max(k - 2, 1)
    return np.maximum(own, 1e-6 * variances)

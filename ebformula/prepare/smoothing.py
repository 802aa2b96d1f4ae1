"""Smoothing noisy standard errors by a generalised variance function."""

from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.formula.design import Design
from ebformula.formula.expression import Expression
from ebformula.formula.names import caller_names
from ebformula.formula.operands import read_numbers, suspects
from ebformula.formula.syntax import Outline
from ebformula.inputs.frame import Frame
from ebformula.inputs.messages import refuse
from ebformula.inputs.missing_codes import Screen
from ebformula.inputs.plausibility import without_rounding
from ebformula.numerics.arrays import Array
from ebformula.sample import Units

_FORM = 'Write standard error ~ covariates, as in "se ~ log(n)" or "sqrt(v) ~ log(n)".'


def smooth_se(formula: str, data: Any) -> pd.Series:
    """Standard errors predicted by regressing their logarithms on covariates.

    Standard errors from small samples are noisy, and shrinkage takes them as known. The fitted
    variances are scaled by the mean ratio of observed to fitted, which removes the bias of working
    in logarithms (Duan 1983). Rows whose standard error is zero or missing take no part in the
    regression but get a prediction; rows with no usable covariates get NaN.

    Parameters
    ----------
    formula : str
        ``standard error ~ covariates``.
    data : DataFrame, Table or dict

    Examples
    --------
    >>> data = {"se": [1.0, 0.5, 0.25, 0.0], "n": [4, 16, 64, 1]}
    >>> smooth_se("se ~ log(n)", data).round(6).tolist()
    [1.0, 0.5, 0.25, 2.0]
    """
    outline, frame, caller = Outline.of(formula, _FORM, ("~",)), Frame(data), caller_names()
    response = Expression.parse(outline.response or "", frame, caller)
    design = Design.parse(outline.covariates, frame, caller, response.columns)
    with Screen.of(suspects(frame, [(response, "")], design.quantities), frame.index):
        return pd.Series(_smoothed(response, design, frame), index=frame.index, name="se")


def _smoothed(response: Expression, design: Design, frame: Frame) -> Array:
    se = read_numbers(response, frame)
    refuse(se < 0, frame.index, f"The standard error {response.label!r} is negative", "Correct it.")
    se = without_rounding(se)
    complete = ~np.any(
        [np.zeros(len(frame)), *(frame[name].missing() for name in design.columns)], axis=0
    )
    fitted = np.flatnonzero(complete & (se > 0) & (se < np.inf))
    if not len(fitted):
        raise InputError(f"No row has a positive {response.label!r} and every covariate.")
    X, offset = design.fit(frame, fitted)
    units, logs = Units(np.ones(len(fitted)), X), np.log(se[fitted]) - offset
    beta = units.basis.solve(logs[None], np.ones((1, len(fitted))))
    smearing = np.sqrt(np.mean(np.exp(2 * (logs - units.basis.times(beta)))))

    rows = np.flatnonzero(complete)
    rows = rows[
        ~np.any([np.zeros(len(rows)), *(bad for _, bad, _ in design.faults(frame, rows))], axis=0)
    ]
    X, offset = design.apply(frame, rows)
    smoothed = np.full(len(frame), np.nan)
    smoothed[rows] = smearing * np.exp(
        units.basis_for(Units(np.ones(len(rows)), X)).times(beta)[0] + offset
    )
    return smoothed

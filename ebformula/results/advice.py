"""The notes of `Results.summary`."""

import numpy as np

from ebformula.inference.estimates import Estimates
from ebformula.inference.risk import Risk
from ebformula.inputs.reader import Reader

_RELATED = 0.01  # the p-value below which precision is said to be related to the estimates


def advise(estimates: Estimates, reader: Reader, risk: Risk) -> list[str]:
    """What a reader of these results should know, or do."""
    analysis, notes = estimates.analysis, []
    if not analysis.fit.converged:
        notes.append("The fit did not converge. Simplify the formula, or use another method.")
    posterior = analysis.fitted.posterior
    if posterior.linear is not None and np.max(posterior.gamma) < 1e-9:
        notes.append(
            "A is estimated as 0, so the estimates are the prior mean and no unit's own data "
            'count. If the units surely differ, "amrl" and "hb" keep A positive.'
        )
    notes += _about_precision(estimates, reader)
    units = analysis.fit.sample.units
    if (
        analysis.fit.sample.n >= 10
        and (share := units.variance.max() / units.variance.sum()) > 1 / 3
    ):
        notes.append(
            f"One unit has {share:.0%} of all the sampling variance, so it dominates the risk and "
            'any rule tuned by risk. Use "reml", or set that unit\'s estimate to NaN to predict '
            "it."
        )
    if risk.relative > 1 + 2 * risk.se / risk.direct:
        notes.append("These estimates seem worse than the direct ones. See model.compare().")
    return notes + ([risk.note] if risk.note else [])


def _about_precision(estimates: Estimates, reader: Reader) -> list[str]:
    """Only a precision that is free of z's noise may be used to predict the effect."""
    analysis, notes = estimates.analysis, []
    errors, test = analysis.fit.sample.errors, analysis.precision_test
    related = test is not None and test.pvalue < _RELATED
    if errors.predictor is not None:
        note = (
            'Precision predicts the effect, which this method assumes it does not. "auto" allows '
            "for that."
        )
        return [note] if related and analysis.has_prior else []
    if not errors.of_unknown_origin:
        notes.append(
            "The estimates scatter too evenly for these standard errors to be exact, so they were "
            "drawn towards their mean. If you have the sample sizes, write estimated(se, n)."
        )
    if reader.predicts_from_se:
        notes.append(
            "A covariate is made from the standard error. That passes noise off as signal unless "
            "the standard error is free of the estimate's own noise. If it is, write known(se)."
        )
    elif related:
        notes.append(
            "The estimates are related to their standard errors. If both come from the same "
            "observations, that biases every method: write estimated(se, n), or give the counts. "
            'Only if the standard errors come from elsewhere, write known(se) and use "auto".'
        )
    return notes

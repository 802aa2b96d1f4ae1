"""The notes of `Results.summary`."""

import numpy as np

from ebformula.inference.estimates import Estimates
from ebformula.inference.risk import Risk
from ebformula.inputs.reader import Reader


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
    test, units = analysis.precision_test, analysis.fit.sample.units
    if test is not None and test.pvalue < 0.05:
        if units.errors.predictor is None:
            notes.append(
                "Precision is related to the estimates, perhaps only because it is computed from "
                "them, which biases every method. Use trials(n) or neff(n), or smooth se with "
                "smooth_se()."
            )
        elif analysis.has_prior:
            notes.append(
                "Precision predicts the effect, which this method assumes it does not. Add "
                'bs(log(se)) to the formula, or use a SURE rule ("sure2", "monm") or "auto". But '
                "if se was computed from the estimate itself, smooth it with smooth_se() instead."
            )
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

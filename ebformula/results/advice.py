"""The notes of `Results.summary`."""

import numpy as np

from ebformula.findings import Note
from ebformula.inference.analysis import Analysis
from ebformula.inference.checks import standardised_residuals
from ebformula.inference.estimates import Estimates
from ebformula.inference.risk import Risk
from ebformula.inputs.messages import listing
from ebformula.inputs.reader import Reader
from ebformula.numerics.mixtures import normal_quantile

_RELATED = 0.01  # the p-value below which precision is said to be related to the estimates
_OUTLYING = 0.001  # the chance, under the normal model, that any unit is named as an outlier


def advise(estimates: Estimates, reader: Reader, risk: Risk) -> list[Note]:
    """What a reader of these results should know, or do."""
    analysis, notes = estimates.analysis, []
    if not analysis.fit.converged:
        notes.append(
            Note("The fit did not converge.", "Simplify the formula, or use another method.")
        )
    posterior = analysis.fitted.posterior
    joint = analysis.fit.sample.units.is_joint
    if not joint and (posterior.linear or posterior.normal) and np.max(posterior.gamma) < 1e-9:
        notes.append(
            Note(
                "A is estimated as 0, so the estimates are the prior mean and no unit's own data "
                "count.",
                'If the units surely differ, "amrl" and "hb" keep A positive.',
            )
        )
    if analysis.fit.sample.units.shared and (loose := _unsettled(analysis)):
        finding = (
            f"The data do not fix {listing(loose)}: it is at a bound, or its variance is zero."
        )
        notes.append(Note(finding, "The estimates are sound, but a simpler term may do as well."))
    notes += _about_precision(estimates, reader)
    notes += _about_outliers(estimates, reader)
    if risk.direct and risk.estimate > risk.direct + 2 * risk.se:
        notes.append(
            Note("These estimates seem worse than the direct ones.", "See model.compare().")
        )
    if risk.estimate < -2 * risk.se:
        notes.append(
            Note(
                "The estimates scatter less than their standard errors allow.",
                "Check that those are not overstated.",
            )
        )
    return notes


def _unsettled(analysis: Analysis) -> list[str]:
    return [name for name, each in analysis.normal.components(0.05).items() if np.isnan(each.se)]


def _about_outliers(estimates: Estimates, reader: Reader) -> list[Note]:
    """Name the units that a normal prior cannot account for."""
    analysis, sample = estimates.analysis, estimates.analysis.fit.sample
    A = analysis.fitted.normal_posterior.A[0]
    cautious = sample.errors.cautious_variance(sample.variance)
    residuals = np.abs(standardised_residuals(analysis.fitted))
    residuals *= np.sqrt((A + sample.variance) / (A + cautious))
    outlying = np.flatnonzero(residuals > normal_quantile(_OUTLYING / sample.n))
    if not len(outlying):
        return []
    labels = reader.frame.index[estimates.layout.subsets[0].positions]
    named = listing(labels[outlying[np.argsort(-residuals[outlying])]])
    note = f"Far from the prior mean, by up to {residuals.max():.1f} standard deviations: {named}."
    if analysis.has_prior and analysis.fitted.posterior.normal is not None:
        advice = (
            "Check those rows. If they are right, they raise A and weaken the shrinkage of the "
            'rest, which "auto" allows for.'
        )
        return [Note(note, advice)]
    return [Note(note)]


def _about_precision(estimates: Estimates, reader: Reader) -> list[Note]:
    """Only a precision that is free of z's noise may be used to predict the effect."""
    analysis, notes = estimates.analysis, []
    errors, test = analysis.fit.sample.errors, analysis.precision_test
    related = test is not None and test.pvalue < _RELATED
    if errors.predictor is not None:
        note = Note(
            "Precision predicts the effect, which this method assumes it does not.",
            '"auto" allows for that.',
        )
        return [note] if related and analysis.has_prior else []
    if not errors.of_unknown_origin:
        notes.append(
            Note(
                "The estimates scatter too evenly for these standard errors to be exact, so they "
                "were drawn towards their mean.",
                "If you have the sample sizes, write estimated(se, n).",
            )
        )
    if reader.predicts_from_se:
        notes.append(
            Note(
                "A covariate is made from the standard error. That passes noise off as signal "
                "unless the standard error is free of the estimate's own noise.",
                "If it is, write known(se).",
            )
        )
    elif related:
        notes.append(
            Note(
                "The estimates are related to their standard errors. If both come from the same "
                "observations, that biases every method.",
                "Then write estimated(se, n), or give the counts. Only if the standard errors come "
                'from elsewhere, write known(se) and use "auto".',
            )
        )
    return notes

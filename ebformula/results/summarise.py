"""What goes into `Results.summary`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ebformula.inference.analysis import Analysis
from ebformula.inference.benchmark import Benchmarked
from ebformula.inference.replicates import Plan, default_reps
from ebformula.inference.risk import Risk
from ebformula.layout import Status
from ebformula.report.tables import Table, number
from ebformula.results.coefficients import coefficient_table
from ebformula.results.diagnostics import describe_test

if TYPE_CHECKING:
    from ebformula.results.results import Results

_QUANTILES = {"least": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "greatest": 1}


def summarise(results: "Results", alpha: float) -> Any:
    """The tables and notes."""
    from ebformula.report.summary import SafeSummary

    risk = results._estimates.risk(Plan(default_reps(results.nobs)))
    details = results._fit.details()
    tables = [Table.of_facts("Empirical Bayes estimates", _facts(results, risk, alpha))]
    if hasattr(results, "params") and len(results.params):
        tables.append(Table.of_frame("Prior mean", coefficient_table(*results._mean, alpha)))
    if hasattr(results, "scale_params"):
        tables.append(Table.of_frame("Scale", coefficient_table(*results._scale, alpha)))
    variance = np.quantile(results._fit.sample.variance, list(_QUANTILES.values()))
    curve = pd.DataFrame(
        [variance, results._fit.gamma_curve(variance)], ["σ²", "γ"], list(_QUANTILES)
    )
    tables.append(Table.of_frame("γ, the weight on a unit's own estimate", curve))
    for title, figures in details.tables.items():
        tables.append(Table.of_facts(title, {label: number(x) for label, x in figures.items()}))
    return SafeSummary(tables, [*_notes(results, risk), *details.notes])


def _facts(results: "Results", risk: Risk, alpha: float) -> dict[str, str | None]:
    estimates, reader = results._estimates, results._reader
    analysis, transform = estimates.analysis, estimates.layout.observations.transform
    counts = np.bincount(estimates.layout.status, minlength=len(Status))
    scale = "for coefficients, A, γ and risk; original for estimates"
    adjusted = ", plus the squared adjustment" if isinstance(estimates, Benchmarked) else ""
    gain = f"{1 - risk.relative:.1%} less squared error (se {risk.se / risk.direct:.1%})"
    return {
        "Formula" if reader.formula else "Response": reader.formula or reader.response.z_name,
        "Method": results.method,
        "Units": ", ".join(f"{counts[kind]:,} {kind.label}" for kind in Status if counts[kind]),
        "Scale": None if transform is None else f"{transform.name} {scale}",
        "Benchmarked": f"by {estimates.method}" if isinstance(estimates, Benchmarked) else None,
        **_spread(results, alpha),
        "Log-likelihood": _likelihood(results),
        "Risk": f"{number(risk.estimate)} (se {risk.se:.2g}); direct, {number(risk.direct)}",
        "Estimated gain": gain,
        "MSE of each unit": _mse_kind(analysis) + adjusted,
        "Posterior": "a working one only: normal, with the MSE" if analysis.is_working else None,
        "Precision test": describe_test(analysis.precision_test),
    }


def _mse_kind(analysis: Analysis) -> str:
    if analysis.fitted.formula_mse is not None:
        return "posterior variance" if analysis.fitted.has_own_law else "second-order formula"
    return f"parametric bootstrap from the prior of {analysis.reference.estimator.name}"


def _spread(results: "Results", alpha: float) -> dict[str, str]:
    """A and the signal's standard deviation: the method's own, or else the normal model's."""
    analysis, fit = results._estimates.analysis, results._fit
    spread, source = analysis.fitted.posterior.prior_variance, ""
    if spread is None or (spread.size > 1 and not analysis.has_prior):
        spread, fit, source = analysis.fitted.normal.spread, analysis.normal, " (normal model)"
    mean = float(np.mean(spread))
    text = number(mean)
    if spread.size > 1:
        text += f" on average, from {number(spread.min())} to {number(spread.max())}"
    if (se := fit.prior_variance_se()) is not None:
        text += f" (se {se:.2g})"
    if (ends := fit.prior_variance_interval(alpha)) is not None:
        text += f", {100 * (1 - alpha):g}% interval {number(ends[0])} to {number(ends[1])}"
    elif (ends := analysis.normal.prior_variance_interval(alpha)) is not None:
        text += (
            f"; REML's {100 * (1 - alpha):g}% interval is {number(ends[0])} to {number(ends[1])}"
        )
    return {f"Prior variance A{source}": text, "Signal sd": number(mean**0.5)}


def _likelihood(results: "Results") -> str | None:
    if not hasattr(results, "llf"):
        return None
    text = f"{results.llf:.2f}"
    if hasattr(results, "aic"):
        text += f", AIC {results.aic:.2f}, BIC {results.bic:.2f}"
    return text + (' (to compare, use "ml")' if results._likelihood.restricted else "")


def _notes(results: "Results", risk: Risk) -> list[str]:
    analysis, notes = results._estimates.analysis, []
    if not results.converged:
        notes.append("The fit did not converge. Simplify the formula, or use another method.")
    posterior = analysis.fitted.posterior
    if posterior.linear is not None and np.max(posterior.gamma) < 1e-9:
        notes.append(
            "A is estimated as 0, so the estimates are the prior mean and no unit's own data "
            'count. If the units surely differ, "amrl" and "hb" keep A positive.'
        )
    test, units = analysis.precision_test, results._fit.sample.units
    if test is not None and test.pvalue < 0.05:
        if units.variance_from_z:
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
    if results.nobs >= 10 and (share := units.variance.max() / units.variance.sum()) > 1 / 3:
        notes.append(
            f"One unit has {share:.0%} of all the sampling variance, so it dominates the risk and "
            'any rule tuned by risk. Use "reml", or set that unit\'s estimate to NaN to predict '
            "it."
        )
    if risk.relative > 1 + 2 * risk.se / risk.direct:
        notes.append("These estimates seem worse than the direct ones. See model.compare().")
    return notes + ([risk.note] if risk.note else [])

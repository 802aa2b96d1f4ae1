"""The tables of `Results.summary`."""

from typing import Any

import numpy as np
import pandas as pd

from ebformula.findings import Note
from ebformula.inference.analysis import Analysis
from ebformula.inference.estimates import Estimates
from ebformula.inference.risk import Risk
from ebformula.inputs.reader import Reader
from ebformula.layout import Observations, Status
from ebformula.protocol import Fit
from ebformula.report.tables import Table, number
from ebformula.results.advice import advise
from ebformula.results.coefficients import RobustErrors, coefficient_table, label_coefficients
from ebformula.results.diagnostics import describe_test
from ebformula.results.prior import components_table, shown_variance
from ebformula.sample import Sample

_QUANTILES = {"least": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "greatest": 1}
_TIGHT = 0.1  # the standard error up to which a gain is given as one figure


def summarise(
    estimates: Estimates, reader: Reader, alpha: float, robust: RobustErrors | None
) -> Any:
    """The tables and notes."""
    from ebformula.report.summary import SafeSummary

    fit = estimates.analysis.fit
    risk, details = estimates.usual_risk, fit.details()
    tables = [Table.of_facts("Empirical Bayes estimates", _facts(estimates, reader, risk, alpha))]
    for title, found, names in [
        ("Prior mean", fit.coefficients(), reader.names),
        ("Scale", fit.scale_coefficients(), reader.scale_names),
    ]:
        if found is not None and len(found.values):
            labelled = label_coefficients(found, names)
            if robust and names is reader.names:
                title = f"{title} (standard errors: {robust.label})"
                labelled = (robust.estimates, labelled[1])
            tables.append(Table.of_frame(title, coefficient_table(*labelled, alpha)))
    if fit.sample.units.shared:
        title = "Variance components" + " (REML's)" * (not fit.components(alpha))
        tables.append(Table.of_frame(title, components_table(estimates.analysis, alpha)))
    variance = np.quantile(fit.sample.variance, list(_QUANTILES.values()))
    curve = pd.DataFrame([variance, fit.gamma_curve(variance)], ["σ²", "γ"], list(_QUANTILES))
    tables.append(Table.of_frame("γ, the weight on a unit's own estimate", curve))
    for title, figures in details.tables.items():
        tables.append(Table.of_facts(title, {label: number(x) for label, x in figures.items()}))
    return SafeSummary(tables, [*advise(estimates, reader, risk), *details.notes])


def _facts(
    estimates: Estimates, reader: Reader, risk: Risk, alpha: float
) -> dict[str, Note | str | None]:
    analysis = estimates.analysis
    counts = np.bincount(estimates.layout.status, minlength=len(Status))
    errors = analysis.fit.sample.errors
    is_bare = errors.of_unknown_origin and errors.checked and not errors.revises_variances
    advice = "(if estimated from n draws, write estimated(se, n))" * is_bare
    return {
        "Formula" if reader.formula else "Response": reader.formula or reader.response.z_name,
        "Method": analysis.fit.estimator.name,
        "Units": ", ".join(f"{counts[kind]:,} {kind.label}" for kind in Status if counts[kind]),
        "Standard errors": Note(errors.describe(), advice),
        "Scale": _scale(estimates.layout.observations),
        "Benchmarked": estimates.adjustment,
        **(_shared(analysis.fit.sample) or _prior_variance(analysis, alpha)),
        "Log-likelihood": _likelihood(analysis.fit),
        "Risk": f"{_risk(risk)}; direct, {number(risk.direct)}",
        "Estimated gain": _gain(risk.relative, risk.se / risk.direct) if risk.direct else None,
        "Balanced gain": _gain(risk.balanced, risk.balanced_se) + "; noisy units count less"
        if risk.direct and _is_dominated(analysis.fit.sample)
        else None,
        "MSE of each unit": mse_source(analysis),
        "Precision test": describe_test(analysis.precision_test),
    }


def _shared(sample: Sample) -> dict[str, str]:
    if not sample.units.shared:
        return {}
    own = (
        "yes, of variance A"
        if sample.units.row_effect
        else "none; the data could not tell it apart"
    )
    terms = "; ".join(f"{term.name}, {term.describe()}" for term in sample.units.shared)
    return {"Shared terms": terms, "Row effect": own}


def _scale(observed: Observations) -> str | None:
    if (counts := observed.errors.counts) is not None:
        return f"{counts.family.link_name} for coefficients and A; rates for estimates, γ and risk"
    if observed.transform is not None:
        return f"{observed.transform.name} for coefficients, A, γ and risk; original for estimates"
    return None


def _risk(risk: Risk) -> str:
    """The estimate or, where noise could have taken it below zero, the range that is left."""
    if risk.estimate >= 2 * risk.se:
        return f"{number(risk.estimate)} (se {risk.se:.2g})"
    return f"at most {number(max(risk.estimate, 0) + 2 * risk.se)}"


def _gain(relative: float, se: float) -> str:
    """The fall in squared error or, where that is loose, the range that the data support."""
    if se <= _TIGHT and relative >= 2 * se:
        return f"{_less(1 - relative, 1)} squared error (se {se:.1%})"
    least, most = 1 - max(relative, 0) - 2 * se, min(1 - relative + 2 * se, 1)
    return f"from {_less(least, 0)} to {_less(most, 0)} squared error"


def _less(gain: float, digits: int) -> str:
    return f"{abs(gain):.{digits}%} {'less' if gain >= 0 else 'more'}"


def _is_dominated(sample: Sample) -> bool:
    """Whether the risk rests on under half as many units as it would with equal variances."""
    stakes = sample.units.weigh(sample.variance)
    return bool(stakes.sum() ** 2 < np.sum(stakes**2) * sample.n / 2)


def mse_source(analysis: Analysis) -> str:
    """How each unit's MSE is found."""
    if analysis.fitted.formula_mse is not None:
        return analysis.fit.mse_source
    if analysis.fit.sample.units.is_joint:
        return "REML's formula, plus the squared distance from its estimate"
    fit = analysis.fit
    source = fit if fit.rival and fit.supported else analysis.generator
    return f"a parametric bootstrap from the prior of {source.estimator.name}"


def _prior_variance(analysis: Analysis, alpha: float) -> dict[str, str]:
    """A and its root."""
    (fit, A), rows = shown_variance(analysis), components_table(analysis, alpha)
    (mean, se, *ends), level = rows.iloc[0], f"{100 * (1 - alpha):g}%"
    text = number(mean) + f" (se {se:.2g})" * (not np.isnan(se))
    if A.size > 1:
        text += f" on average, from {number(A.min())} to {number(A.max())}"
    if not np.isnan(ends[0]):
        text += f", {level} interval {number(ends[0])} to {number(ends[1])}"
    elif len(rows) > 1:
        text += f"; REML's {level} interval is " + " to ".join(map(number, rows.iloc[1, 2:]))
    return {
        "Prior variance A" + " (normal prior)" * (fit is not analysis.fit): text,
        "Residual sd": f"{number(mean**0.5)}, of the true values about the prior mean",
    }


def _likelihood(fit: Fit) -> Note | None:
    if (likelihood := fit.likelihood()) is None:
        return None
    text = f"{likelihood.value:.2f}"
    if likelihood.parameters is not None:
        aic, bic = likelihood.penalised(2), likelihood.penalised(np.log(fit.sample.n))
        text += f", AIC {aic:.2f}, BIC {bic:.2f}"
    return Note(text, '(to compare, use "ml")' * likelihood.restricted)

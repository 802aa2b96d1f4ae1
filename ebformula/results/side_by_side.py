"""Several fits in one table."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ebformula.errors import InputError, NotAvailableError
from ebformula.inputs.messages import listing
from ebformula.report.tables import Table, distinct_names, number
from ebformula.results.distribution import Distribution
from ebformula.results.regression import RegressionResults
from ebformula.results.results import Results

Fitted = Results | RegressionResults | Distribution
# A row's label, and its figure with any standard error.
Cells = dict[str, tuple[str, str]]

_STARS = (0.1, 0.05, 0.01)
_MOST_ROWS = 40


def summary_table(
    fits: Iterable[Fitted] | Mapping[str, Fitted],
    stars: bool = False,
    keep: Iterable[str] | None = None,
    above: float | Iterable[float] = (),
) -> Any:
    """Set fits side by side: coefficients, A, risk and N, with standard errors beneath.

    Returns a statsmodels ``Summary``: print it, or use ``as_html``, ``as_latex`` or ``as_csv``.

    Parameters
    ----------
    fits : list or dict
        From `fit` by any method, `regress` or `distribution`. A dict's keys head the columns.
    stars : bool
        Mark coefficients with p-values under 0.1, 0.05 and 0.01.
    keep : list of str, optional
        The coefficients to show, in order. By default, the first 40.
    above : float or list
        For distributions, the thresholds whose shares are shown.

    Examples
    --------
    >>> import ebformula as ebf
    >>> model = ebf.eb("share ~ low_income | se", ebf.datasets.load_schools())
    >>> "toprule" in ebf.summary_table([model.fit(), model.fit("sure2")]).as_latex()
    True
    """
    from ebformula.report.summary import SafeSummary

    given: Any = fits.values() if isinstance(fits, Mapping) else fits
    listed = list(given) if isinstance(given, Iterable) else [given]
    if not listed or not all(isinstance(fit, Fitted) for fit in listed):
        raise InputError("summary_table takes a list or a dict of results, such as fit() gives.")
    heads = (
        list(map(str, fits))
        if isinstance(fits, Mapping)
        else distinct_names([_name(x) for x in listed])
    )
    coefficients = [_coefficients(fit, stars) for fit in listed]
    names = _labels(coefficients)
    shown = names[:_MOST_ROWS] if keep is None else [keep] if isinstance(keep, str) else list(keep)
    if absent := [name for name in shown if name not in names]:
        raise InputError(f"No fit has a coefficient {absent[0]!r}. They are {listing(names, 10)}.")
    rows = _rows(shown, coefficients)
    for part in (partial(_spread, above=above), _variances, _risks, _facts, _size):
        columns = list(map(part, listed))
        rows += _rows(_labels(columns), columns)
    notes = ["Standard errors are in brackets." + " * p < 0.1, ** p < 0.05, *** p < 0.01." * stars]
    notes += [f"{len(names) - len(shown):,} coefficients are not shown."] * (
        len(shown) < len(names)
    )
    return SafeSummary([Table("Estimates", rows, ["", *heads])], notes)


def _name(fit: Fitted) -> str:
    if isinstance(fit, Distribution):
        return "true values"
    return fit.method if isinstance(fit, Results) else fit.formula.split("~")[0].strip()


def _labels(columns: list[Cells]) -> list[str]:
    return list({label: None for cells in columns for label in cells})


def _rows(labels: list[str], columns: list[Cells]) -> list[list[str]]:
    rows = []
    for label in labels:
        figures, errors = zip(*(cells.get(label, ("", "")) for cells in columns), strict=True)
        rows += [[label, *figures]] + [["", *errors]] * any(errors)
    return rows


def _with_se(value: float, se: float, mark: str = "") -> tuple[str, str]:
    return number(value) + mark, "" if np.isnan(se) else f"({number(se)})"


def _coefficients(fit: Fitted, stars: bool) -> Cells:
    if isinstance(fit, Distribution):
        return {}
    try:
        figures = zip(fit.params.index, fit.params, fit.bse, fit.pvalues, strict=True)
    except NotAvailableError:
        return {}
    return {
        name: _with_se(value, se, "*" * stars * sum(p < level for level in _STARS))
        for name, value, se, p in figures
    }


def _spread(fit: Fitted, above: float | Iterable[float]) -> Cells:
    if not isinstance(fit, Distribution):
        return {}
    return {
        name: _with_se(value, se) for name, value, se, *_ in fit.summary_frame(above).itertuples()
    }


def _variances(fit: Fitted) -> Cells:
    if not isinstance(fit, Results):
        return {}
    table = fit.variance_components.drop(index="REML's A", errors="ignore")
    return {
        "Prior variance A" if name in ("A", "mean A") else name: _with_se(value, se)
        for name, value, se in table[["estimate", "se"]].itertuples()
    }


def _risks(fit: Fitted) -> Cells:
    if not isinstance(fit, Results):
        return {}
    risk = fit._estimates.usual_risk
    return {"Risk": _with_se(risk.estimate, risk.se), "Direct risk": (number(risk.direct), "")}


def _facts(fit: Fitted) -> Cells:
    facts: dict[str, str | None] = {}
    if isinstance(fit, RegressionResults):
        facts = {"Method": "corrected", "Coefficient errors": fit.errors}
    if not isinstance(fit, Results):
        facts["Signal"] = "too weak" * fit.weak
    else:
        observed, robust = fit._estimates.layout.observations, fit._robust
        scale = observed.transform.name if observed.transform else None
        facts = {
            "Method": fit.method,
            "Coefficient errors": robust.label if robust else None,
            "Benchmarked": fit._estimates.adjustment and "yes",
            "Scale": observed.errors.counts.family.link_name if observed.errors.counts else scale,
        }
    return {label: (text, "") for label, text in facts.items() if text}


def _size(fit: Fitted) -> Cells:
    return {"N": (f"{fit.nobs:,}", "")}

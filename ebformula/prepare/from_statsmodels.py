"""Reading a statsmodels fit."""

from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.inputs.missing_codes import Suspect
from ebformula.numerics.arrays import Array, Indices
from ebformula.prepare.noise import ENOUGH
from ebformula.prepare.records import Grouping, Records
from ebformula.prepare.regression import (
    Regression,
    Terms,
    check_codes,
    check_events,
    frequency_weights,
)
from ebformula.prepare.spread import cells_of, one_cluster_each


def read_statsmodels(results: Any, term: str) -> Regression:
    """The factor's effects as statsmodels has them, and the rows that they came from."""
    model = getattr(results, "model", None)
    data = getattr(model, "data", None)
    spec = getattr(data, "model_spec", None) or getattr(data, "design_info", None)
    if model is None or spec is None or np.ndim(results.params) != 1:
        raise InputError(
            "effects_frame needs the results of one equation: from statsmodels, fitted from a "
            "formula as by smf.ols, or from pyfixest."
        )
    if model.exog is None:
        raise InputError("effects_frame needs the fit's data. Call it before remove_data().")
    terms, covariance = Terms(spec), _covariance(results)
    coded, exog = terms.find(term, []), np.asarray(model.exog, dtype=float)
    everyone = coded.grouping(exog)
    given = np.broadcast_to(_prior_weights(model), len(exog))
    rows = slice(None) if given.all() else np.flatnonzero(given)
    unit = everyone.take(rows).used()
    _check_bounds(model, np.asarray(model.endog)[rows], unit)
    clusters = [each.take(rows) for each in _clusters(results)]
    for each in clusters:
        if unit.is_nested_in(each):
            raise one_cluster_each(unit.name, each.name)

    errors: Literal["model", "sandwich", "other"] = "model"
    y, weights = exog @ np.asarray(results.params)[: exog.shape[1]], given
    cov_type = str(getattr(results, "cov_type", "nonrobust")).lower()
    if cov_type not in ("nonrobust", "fixed scale", "fixed_scale", "naive"):
        errors, working = "other", _working(results)
        is_plain = cov_type.startswith(("hc", "cluster", "robust", "bias_reduced"))
        if is_plain and working is not None and len(clusters) < 2:
            errors, y, weights = "sandwich", y + working[0], working[1]
        else:
            _check_large(results, unit, clusters)
    X, names, factors = terms.rest(exog[rows], coded)
    records = Records(y[rows], unit, X, names, factors, weights[rows])
    _check_codes(model, records, rows)
    centred = coded.coding[everyone.take(rows).sums() > 0]
    centred = centred - centred.mean(axis=0)
    is_linear = _is(model, "RegressionModel")
    return Regression(
        records=records,
        levels=coded.levels,
        errors=errors,
        clusters=clusters[0] if errors == "sandwich" and clusters else None,
        is_linear=is_linear,
        df=results.df_resid if is_linear and cov_type == "nonrobust" else np.inf,
        scale=results.scale if is_linear else None,
        effects=centred @ np.asarray(results.params)[coded.columns],
        covariance=centred @ covariance[coded.columns, coded.columns] @ centred.T,
    )


def _is(thing: Any, *classes: str) -> bool:
    """isinstance by name, which spares the import of every model."""
    return any(each.__name__ in classes for each in type(thing).__mro__)


def _prior_weights(model: Any) -> Array:
    names = ["weights"] if _is(model, "WLS", "GEE") else ["freq_weights", "var_weights"]
    weights = np.ones(1)
    for name in names:
        if (given := getattr(model, name, None)) is not None:
            weights = weights * np.asarray(given, dtype=float)
    return weights


def _covariance(results: Any) -> Array:
    with suppress(AttributeError, ValueError):
        covariance = np.asarray(results.cov_params())
        if not np.isinf(covariance).any():
            return covariance
    raise InputError(
        "The fit has no covariance, as when it is penalised, its Hessian is singular, or it has a "
        "parameter for every row. Fit it without a penalty, or with fewer terms."
    )


def _check_codes(model: Any, records: Records, rows: slice | Indices) -> None:
    y, labels = np.asarray(model.endog, dtype=float), model.data.row_labels
    index = labels if labels is not None and len(labels) == len(y) else pd.RangeIndex(len(y))
    check_codes(Suspect(str(model.endog_names), y[rows]), records, index[rows])


def _check_bounds(model: Any, y: Array, unit: Grouping) -> None:
    family = getattr(model, "family", None)
    is_share = _is(model, "BinaryModel") or _is(family, "Binomial")
    is_count = _is(model, "CountModel") or _is(family, "Poisson", "NegativeBinomial", "Tweedie")
    if is_share or is_count:
        check_events(y, unit, is_share)


def _clusters(results: Any) -> list[Grouping]:
    model, settings = results.model, getattr(results, "cov_kwds", None) or {}
    groups = settings.get("groups") if "cluster" in str(getattr(results, "cov_type", "")) else None
    if _is(model, "GEE", "MixedLM"):
        groups = model.groups
    if groups is None:
        return []
    columns = np.asarray(groups).reshape(len(model.exog), -1).T
    return [Grouping("groups", c, pd.Index(levels)) for c, levels in map(pd.factorize, columns)]


def _working(results: Any) -> tuple[Array, Array] | None:
    """The residuals and weights of the least squares problem that the fit solves, if it is one."""
    model = results.model
    if _is(model, "WLS"):
        return np.asarray(results.resid), np.broadcast_to(_prior_weights(model), len(model.exog))
    if _is(model, "GLM") and not _is(model, "OrdinalGEE", "NominalGEE"):
        if np.any(np.asarray(getattr(model, "freq_weights", 1)) > 1):
            raise frequency_weights()
        family, mean = model.family, np.asarray(results.fittedvalues)
        weights = family.weights(mean) * _prior_weights(model) * getattr(model, "n_trials", 1)
        return (model.endog - mean) * family.link.deriv(mean), weights
    if type(model).__name__ in ("Logit", "Probit", "Poisson"):
        params = np.asarray(results.params)
        weights = np.maximum(np.abs(model.hessian_factor(params)), 1e-300)
        return model.score_factor(params) / weights, weights
    return None


def _check_large(results: Any, unit: Grouping, clusters: list[Grouping]) -> None:
    """A covariance that we cannot correct must have enough to go on in every level."""
    counts = [unit.sums()]
    for each in clusters:
        counts.append(np.bincount(cells_of(unit, each).parents(unit)).astype(float))
    if (least := np.min(counts)) <= ENOUGH:
        raise InputError(
            f"A level of {unit.name!r} has only {least:.0f} {'clusters' if clusters else 'rows'}, "
            f"too few for this covariance ({results.cov_type!r}, from "
            f"{type(results.model).__name__}), which cannot be pooled. Use classical, HC or "
            "one-way clustered errors from least squares or a GLM."
        )

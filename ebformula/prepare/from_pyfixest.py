"""Reading a pyfixest fit. It has no public access to its rows, so all that is private is here."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError, warn
from ebformula.inputs.missing_codes import Suspect
from ebformula.numerics.arrays import Array
from ebformula.prepare.records import Grouping, Records
from ebformula.prepare.regression import (
    Regression,
    Terms,
    check_codes,
    check_events,
    counts_remedy,
    frequency_weights,
    variable,
)

_LINEAR = ("feols", "feglm-gaussian")
_SHARES = ("feglm-logit", "feglm-probit")


def is_pyfixest(results: Any) -> bool:
    """Whether this came from pyfixest, which is never imported otherwise."""
    return any(each.__module__.startswith("pyfixest.") for each in type(results).__mro__)


def read_pyfixest(results: Any, term: str) -> Regression:
    """The rows of the fit. pyfixest gives absorbed effects no covariance, so it is found anew."""
    try:
        return _read(results, term)
    except (AttributeError, ImportError) as error:
        raise InputError(
            "effects_frame needs one model from pyfixest 0.60 or later, with its data: fit it "
            "without lean=True or store_data=False, and pick one of several with fetch_model()."
        ) from error


def _read(results: Any, term: str) -> Regression:
    from pyfixest.estimation.formula.factor_interaction import factor_interaction

    _check_supported(results)
    data, spec = results._data, results._model_spec.second_stage.rhs
    context = {"i": factor_interaction, **results._context}
    # The knots are kept, but the levels are found again: i() cannot replay its own.
    built = spec.update(encoder_state={}, structure=None).get_model_matrix(data, context=context)
    matrix, terms, absorbed = np.asarray(built, float), Terms(built.model_spec), _absorbed(results)
    name = variable("".join(term.split()))
    if name in absorbed:
        terms.check_alone(term)
        coded, everyone = None, absorbed.pop(name)
    else:
        coded = terms.find(term, list(absorbed))
        everyone = coded.grouping(matrix)
    unit = everyone.used()
    X, names, factors = terms.rest(matrix, coded)
    is_linear = results._method in _LINEAR
    if not is_linear:
        _check_separation(results, unit, coded is None and not absorbed)
    y, weights = _working(results)
    records = Records(y, unit, X, names, [*factors, *absorbed.values()], weights)
    response = np.ravel(results._Y_untransformed).astype(float)
    check_codes(Suspect(results._depvar, response), records, data.index)
    residuals = results.resid() if is_linear else results._u_hat_working
    regression = Regression(
        records=records,
        levels=everyone.levels,
        errors="model",
        is_linear=is_linear,
        count=results._N,
        squares=weights @ np.ravel(residuals) ** 2,
    )
    return regression if results._vcov_type == "iid" else _robust(regression, results)


def _robust(regression: Regression, results: Any) -> Regression:
    if results._has_weights and results._weights_type == "fweights":
        raise frequency_weights()
    if not results._vcov_type:
        warn(
            "pyfixest keeps no record of vcov= when there are no covariates, so the errors are "
            "taken to be robust, but not clustered. For clusters use direct_estimates(cluster=)."
        )
    is_scaled = results._vcov_type_detail in ("hetero", "HC1", "CRV1")
    return replace(
        regression,
        errors="sandwich",
        clusters=_factor(results._data, results._clustervar[0]) if results._is_clustered else None,
        inflation=float(np.ravel(results._ssc)[0]) if is_scaled else None,
    )


def _check_supported(results: Any) -> None:
    if results._is_iv or results._method not in (*_LINEAR, *_SHARES, "fepois"):
        kind = "instrumental variables" if results._is_iv else repr(results._method)
        raise InputError(f"effects_frame takes feols, fepois and feglm, but not {kind}.")
    if results._vcov_type not in ("iid", "hetero", "CRV", "") or len(results._clustervar or []) > 1:
        raise InputError(
            "effects_frame cannot give the levels two-way clustered or HAC errors. Use "
            'vcov="iid", "hetero", or clusters of one kind.'
        )


def _absorbed(results: Any) -> dict[str, Grouping]:
    names = "".join((results._fixef or "").split()).split("+")
    return {name: _factor(results._data, name) for name in names if name}


def _factor(data: pd.DataFrame, text: str) -> Grouping:
    """A column, or several that are joined by ^."""
    parts = []
    for name in text.split("^"):
        if name not in data:
            raise InputError(f"{name!r} is not a column of the fit's data. Make it one, and refit.")
        codes, levels = pd.factorize(data[name], sort=True)
        parts.append(Grouping(name, codes, pd.Index(np.asarray(levels), name=name)))
    return Grouping.crossing(parts)


def _working(results: Any) -> tuple[Array, Array]:
    """The response and the weights of the least squares problem that the fit solves."""
    if results._method in _LINEAR:
        return np.ravel(results._Y_untransformed).astype(float), np.ravel(results._weights) * 1.0
    offset = 0 if results._offset is None else np.ravel(results._offset)
    y = np.ravel(results._Y_hat_link) - offset + np.ravel(results._u_hat_working)
    return y, np.ravel(results._irls_weights)


def _check_separation(results: Any, unit: Grouping, is_only_factor: bool) -> None:
    is_share = results._method in _SHARES
    if dropped := results.n_separation_na:
        problem = f"pyfixest dropped {dropped:,} rows, in levels whose effects are infinite"
        if is_only_factor:
            raise InputError(
                f"{problem}. The levels of {unit.name!r} that are left were thus chosen by their "
                f"outcomes, and shrinking them would be biased. {counts_remedy(is_share)}"
            )
        warn(
            f"{problem}. If any are levels of {unit.name!r}, the rest were chosen by their "
            f"outcomes, and shrinking them is biased. {counts_remedy(is_share)}"
        )
    check_events(np.ravel(results._Y_untransformed), unit, is_share)

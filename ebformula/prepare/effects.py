"""A factor's effects and standard errors, from a statsmodels regression."""

import re
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.inputs.messages import listing
from ebformula.numerics.arrays import Array


def effects_frame(results: Any, term: str) -> pd.DataFrame:
    """Each level's effect about the mean of the levels, with its standard error.

    The reference level is included, and the result does not depend on how the factor was coded.
    The errors of the effects are correlated, through the centring and any other covariates; the
    shrinkage treats them as independent, which is close to true when there are many levels.

    Parameters
    ----------
    results : statsmodels results
        A model fitted from a formula. Its own covariance is used; it may be robust, but not
        clustered on the factor itself.
    term : str
        The factor, as the formula has it: ``"C(teacher)"``.

    Returns
    -------
    DataFrame
        Indexed by level, with columns ``effect`` and ``se``.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> pupils = pd.DataFrame({"score": [1.0, 3, 4, 6, 7, 9], "teacher": list("aabbcc")})
    >>> effects = effects_frame(smf.ols("score ~ C(teacher)", pupils).fit(), "C(teacher)")
    >>> effects["effect"].round(6).abs().to_dict()
    {'a': 3.0, 'b': 0.0, 'c': 3.0}
    """
    data = getattr(getattr(results, "model", None), "data", None)
    spec = getattr(data, "model_spec", None) or getattr(data, "design_info", None)
    if spec is None:
        raise InputError(
            "effects_frame needs statsmodels results fitted from a formula, as by smf.ols."
        )
    columns, levels, coding = _find(spec, term)
    if getattr(results.model, "rank", None) not in (None, results.model.exog.shape[1]):
        raise InputError(
            f"The regression's columns are collinear, so the effects of {term} may not be "
            "identified. Drop covariates that are constant within its levels, and unused levels."
        )
    centred = coding - coding.mean(axis=0)

    def variances(covariance: Any) -> Array:
        return np.sum(centred @ np.asarray(covariance)[columns, columns] * centred, axis=1)

    variance = variances(results.cov_params())
    clustered = "cluster" in str(getattr(results, "cov_type", "")).lower()
    if (
        clustered
        and np.median(variance / variances(results.normalized_cov_params)) < 0.1 * results.scale
    ):
        raise InputError(
            f"The standard errors of {term} are a small fraction of the classical ones. Errors "
            "clustered on the factor itself are zero in theory, since its residuals sum to zero. "
            'Use cov_type="HC1".'
        )
    table = {"effect": centred @ np.asarray(results.params)[columns], "se": np.sqrt(variance)}
    return pd.DataFrame(table, index=pd.Index(levels, name=re.sub(r"^C\((\w+).*", r"\1", term)))


def _find(spec: Any, term: str) -> tuple[slice, list[Any], Array]:
    """The factor's columns, its levels, and each level's row in those columns."""
    from_patsy = hasattr(spec, "factor_infos")
    slices = {
        tuple(factor.name() if from_patsy else factor.expr for factor in each.factors): (
            each,
            columns,
        )
        for each, columns in spec.term_slices.items()
    }
    wanted = "".join(str(term).split())
    name = next(
        (key[0] for key in slices if len(key) == 1 and "".join(key[0].split()) == wanted), None
    )
    if name is None:
        known = listing((":".join(key) for key in slices if key), 10)
        raise InputError(f"The regression has no term {term!r} on its own. Its terms are {known}.")
    if any(name in key and len(key) > 1 for key in slices):
        raise InputError(f"{term} is in an interaction, so its levels have no single effect.")
    found, columns = slices[name,]
    factor = found.factors[0]
    if from_patsy and spec.factor_infos[factor].type == "categorical":
        coding = spec.term_codings[found][0].contrast_matrices[factor].matrix
        return columns, list(spec.factor_infos[factor].categories), coding
    if not from_patsy and factor in spec.factor_contrasts:
        state = spec.factor_contrasts[factor]
        reduced = columns.stop - columns.start < len(state.levels)
        return (
            columns,
            list(state.levels),
            np.asarray(state.get_coding_matrix(reduced), dtype=float),
        )
    raise InputError(f"{term} is a number in the regression. Fit it as a factor, C({term}).")

"""The second stage: a regression on the true values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError, warn
from ebformula.findings import Coefficients, Note
from ebformula.formula.regression import Regression
from ebformula.inference.coefficients import CoefficientEstimates
from ebformula.inference.population.direct import STRONG, DirectEstimates
from ebformula.inference.population.regression import Corrected
from ebformula.inputs.frame import Frame
from ebformula.inputs.messages import listing, refuse, rows_of
from ebformula.numerics.arrays import Indices, Mask
from ebformula.numerics.columns import Coordinates
from ebformula.report.tables import Table
from ebformula.results.coefficients import (
    CoefficientMembers,
    coefficient_table,
    describe_clusters,
    read_clusters,
)
from ebformula.results.distribution import describe_trust
from ebformula.results.matching import match_units

_WEAK = Note(
    "The signal is too weak for this regression: what the other covariates leave of the true "
    "values is within about three standard errors of zero.",
    "Report the interval, which allows for that, and not the estimate or its standard error.",
)


class RegressionResults(CoefficientMembers):
    """A regression on the true values, corrected for the noise in their estimates.

    It has ``params``, ``bse``, ``pvalues``, ``conf_int()`` and the other members for coefficients.
    The interval of a term in ``effect`` is Fieller's: it is not symmetric, and is infinite if the
    data cannot rule out that there is no signal.

    Attributes
    ----------
    formula : str
    nobs : int
    errors : str
        How the standard errors were found.
    weak : bool
        Whether the signal is within about three standard errors of zero.
    """

    def __init__(
        self, formula: str, fit: Corrected, coordinates: Coordinates, names: list[str], noisy: Mask
    ) -> None:
        self.formula, self.nobs = formula, len(fit.y)
        contrasts = coordinates.restore(np.eye(len(fit.beta))).T
        doubts = {int(k): fit.doubts(contrasts[k]) for k in np.flatnonzero(noisy[coordinates.kept])}
        source = Coefficients(coordinates, fit.beta, fit.covariance)
        self._mean = (
            CoefficientEstimates(source, fit.freedom, doubts),
            pd.Index(names)[coordinates.kept],
        )
        self.weak = any(bool(each[2] > STRONG**-2) for each in doubts.values())
        self._trust = float(np.average(fit.trust, weights=fit.weights))
        self._units = int(np.count_nonzero(np.bincount(fit.units)))
        self.errors = describe_clusters(fit.clusters)
        if self.weak:
            warn(str(_WEAK))

    def __repr__(self) -> str:
        return f"<RegressionResults of {self.formula!r} on {self.nobs:,} rows; see .summary()>"

    def summary(self, alpha: float = 0.05) -> Any:
        """A statsmodels ``Summary``: print it, or use ``as_html``, ``as_latex`` or ``as_csv``."""
        from ebformula.report.summary import SafeSummary

        facts = {
            "Formula": self.formula,
            "Method": "least squares, corrected for the noise in the estimates",
            "Rows": f"{self.nobs:,}" + f", of {self._units:,} units" * (self._units < self.nobs),
            "Standard errors": self.errors,
        }
        tables = [
            Table.of_facts("Regression on the true values", facts),
            Table.of_frame("Coefficients", coefficient_table(*self._mean, alpha)),
        ]
        return SafeSummary(tables, [_WEAK] * self.weak + describe_trust(self._trust))


def regress(
    direct: DirectEstimates,
    units: Frame,
    formula: str,
    data: Frame,
    caller: Mapping[str, Any],
    unit: Any,
    cluster: Any,
    weights: Any,
) -> RegressionResults:
    """Match the rows of `data` to the model's `units`, and fit."""
    model, places = Regression.parse(formula, data, caller), match_units(units, data, unit)
    holes = {repr(name): rows for name, rows in model.missing().items()}
    holes["a direct estimate"] = np.isnan(direct.z[places]) | (places < 0)
    stakes = np.ones(len(data)) if weights is None else data.weights(weights, "weights")
    lacking = np.any(list(holes.values()), axis=0) & (stakes > 0)
    if lacking.any():
        wanted = ", or ".join(name for name, rows in holes.items() if (rows & lacking).any())
        warn(f"The regression leaves out {rows_of(data.index, lacking)}, for want of {wanted}.")
    if not len(rows := np.flatnonzero(~lacking & (stakes > 0))):
        raise InputError("No row has the outcome, every covariate and a direct estimate.")
    at, slopes = model.matrices(rows, direct.z[places[rows]])
    coordinates, names = Coordinates.orthonormal(at[:, 1:]), model.design.names
    if len(rows) < len(names) + 2 or np.count_nonzero(np.bincount(places[rows])) < 3:
        raise InputError(f"There are too few rows or units for {len(names)} coefficients.")
    if len(coordinates.kept) < len(names):
        warn(f"Dropped {listing(np.delete(names, coordinates.kept))}: collinear with the rest.")
    X, X_slopes = (each[:, 1 + coordinates.others] @ coordinates.rotation for each in (at, slopes))
    clusters = _clusters(data, rows, places[rows], cluster)
    fit = Corrected(
        direct, places[rows], stakes[rows], clusters, X, at[:, 0], X_slopes, slopes[:, 0]
    )
    return RegressionResults(
        formula, fit, coordinates, names, np.abs(slopes[:, 1:]).sum(axis=0) > 0
    )


def _clusters(data: Frame, rows: Indices, units: Indices, cluster: Any) -> Indices | None:
    """The rows of one unit share its noise, so they are always in one cluster."""
    own = pd.factorize(units)[0]
    if cluster is None:
        return own if own.max() + 1 < len(own) else None
    codes = read_clusters(data, cluster, rows)
    split = pd.Series(codes).groupby(own).transform("first").to_numpy() != codes
    refuse(split, data.index[rows], "A unit is in two clusters", "Use clusters of whole units.")
    return codes

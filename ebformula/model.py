"""The entry point: a model of noisy estimates, ready to be fitted by any method."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError, warn
from ebformula.estimators.checked import Checked
from ebformula.estimators.names import METHODS, resolve
from ebformula.estimators.on_rates import suited
from ebformula.formula.from_formula import FormulaReader
from ebformula.formula.names import caller_names
from ebformula.inference.analysis import Analysis
from ebformula.inference.estimates import Estimates
from ebformula.inference.replicates import Replication, default_reps
from ebformula.inference.risk import compare
from ebformula.inputs.from_arrays import ArrayReader
from ebformula.inputs.reader import Reader
from ebformula.numerics.arrays import Indices
from ebformula.protocol import Estimator, Fit
from ebformula.report.tables import distinct_names
from ebformula.results.results import Results
from ebformula.sample import Sample

Method = str | Estimator


class EBModel:
    """z_i ~ N(θ_i, se_i²), where covariates say something about θ_i.

    Parameters
    ----------
    z : array_like
        The direct estimates. A missing one marks a unit that was not sampled.
    X : array_like, DataFrame or sparse array, optional
        Covariates of the prior mean, used as given: include a constant if you want one. By default,
        an intercept alone.
    se : array_like or float
        The standard errors of `z`, not their variances.
    known : bool
        The standard errors are right, and carry none of the noise in `z`: ``known(se)``.
    n, df : array_like or float, optional
        Each standard error was estimated with its `z`, from `n` independent draws, on `df` degrees
        of freedom (by default n − 1): ``estimated(se, n, df=df)``.
    trials, population, exposure : array_like or float, optional
        In place of `se`, when `z` holds counts: ``trials(n, population=N)`` or ``exposure(E)``.
    cov : array_like, DataFrame or sparse array, optional
        In place of `se`, the errors' covariance: ``cov(V)``.
    offset : array_like, optional
        A known part of the prior mean.
    scale : array_like, optional
        Covariates of the prior's spread, used as given.
    transform, zero_se, loss_weights
        As in `from_formula`.

    Examples
    --------
    >>> model = EBModel([-3.0, -1.0, 1.0, 3.0, 0.0], se=1.0)
    >>> model.fit().fittedvalues.round(6).tolist()[:4]
    [-2.4, -0.8, 0.8, 2.4]
    """

    _reader: Reader
    _sample: Sample
    _kept: Indices | None = None  # the columns with coefficients, if not the sample's `unaliased`

    def __init__(
        self,
        z: Any,
        X: Any = None,
        *,
        se: Any = None,
        known: bool = False,
        n: Any = None,
        df: Any = None,
        trials: Any = None,
        population: Any = None,
        exposure: Any = None,
        cov: Any = None,
        offset: Any = None,
        scale: Any = None,
        transform: str | None = None,
        zero_se: str | None = None,
        loss_weights: Any = None,
    ) -> None:
        errors = {"se": se, "n": n, "df": df}
        errors |= {"trials": trials, "population": population, "exposure": exposure}
        given = {name: values for name, values in errors.items() if values is not None}
        self._reader = ArrayReader(z, X, given, known, cov, offset, scale, transform, zero_se)
        self._sample = _weighted(self._reader, loss_weights)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        scale: str | None = None,
        transform: str | None = None,
        zero_se: str | None = None,
        loss_weights: Any = None,
    ) -> "EBModel":
        """A model from ``response ~ covariates | standard error``. ``ebf.eb`` is short for this.

        A formula runs Python, so never build one from text that you do not trust.

        Parameters
        ----------
        formula : str
            The middle is formulaic's language; the two ends are plain arithmetic. After the bar,
            ``estimated(se, n)`` or ``known(se)`` says where the standard errors come from. For
            counts, end with ``trials(n)``, ``neff(n)`` or ``exposure(E)``; for correlated
            errors, with ``cov(V)``.
        data : DataFrame, Table or dict
            From pandas, polars or pyarrow. Every row is kept, and none is changed.
        scale : str, optional
            Covariates of the prior's spread, such as ``"~ log(se)"``.
        transform : {"log", "logit", "arcsine"}, optional
            Fit on this scale. z and se are given, and estimates reported, on the original one.
            The arcsine is for ``trials`` and ``neff``, in place of their exact likelihood.
        zero_se : {"exact", "missing"}, optional
            What a standard error of zero means. By default it is an error.
        loss_weights : str or array_like, optional
            A column, or a value for each row: how much each unit's squared error counts in `risk`,
            `compare`, the SURE rules and ``"auto"``. It never changes a likelihood.

        Examples
        --------
        >>> import ebformula as ebf
        >>> model = ebf.eb("above ~ bs(low_income) | trials(surveyed)", ebf.datasets.load_schools())
        >>> model.fit().nobs
        303
        """
        model = cls.__new__(cls)
        model._reader = FormulaReader(formula, data, caller_names(), scale, transform, zero_se)
        model._sample = _weighted(model._reader, loss_weights)
        return model

    def __repr__(self) -> str:
        return (
            f"<EBModel {self.formula or self.endog_names!r} of {len(self._reader.frame):,} units>"
        )

    @property
    def formula(self) -> str | None:
        """The formula, if there is one."""
        return self._reader.formula

    @property
    def endog_names(self) -> str:
        """The name of the response."""
        return self._reader.response.z_name

    @property
    def exog_names(self) -> list[str]:
        """The names of the covariates' columns, less any that are dropped as aliased."""
        kept = self._sample.units.unaliased if self._kept is None else self._kept
        return [self._reader.names[k] for k in kept]

    def fit(self, method: Method = "default") -> Results:
        """Fit by a method's name, such as ``"sure2"`` or ``"auto"``, or by an estimator object.

        The default is REML, unless the data clearly reject Var z = A + se²: see `Checked`.
        """
        fit = self._fit(resolve(method))
        analysis = Analysis(self._reader.sample, fit, fallback=Checked(noise=False))
        return Results(self._naming(fit), self._reader, Estimates(analysis, self._reader.layout))

    def compare(
        self,
        methods: Sequence[Method] | Mapping[str, Method] | None = None,
        reps: int | None = None,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Estimate several methods' risks from the same draws, as `Results.risk` does.

        Parameters
        ----------
        methods : list or dict
            Names or estimators. A dict's keys label the rows. By default, those of ``reml``,
            ``sure1``, ``sure2`` and ``monm`` that the model can take.

        Returns
        -------
        DataFrame
            A row for each method and for ``direct``, best first: ``risk``, its ``se``, the risk
            ``relative`` to the direct estimates', the ``difference`` from the best and its paired
            ``difference_se``, the mean ``gamma``, the median ``prior_variance``, and the count of
            ``failed`` refits.
        """
        replication = Replication(
            default_reps(self._reader.sample) if reps is None else reps, seed, n_jobs, progress
        )
        if methods is None:
            methods = self._able(["reml", "sure1", "sure2", "monm"])
        if not isinstance(methods, Mapping):
            listed: Any = (
                methods if np.iterable(methods) and not isinstance(methods, str) else [methods]
            )
            estimators = [resolve(method) for method in listed if method != "direct"]
            methods = dict(
                zip(distinct_names([each.name for each in estimators]), estimators, strict=True)
            )
        if not methods or "direct" in methods:
            raise InputError(
                'compare needs a method; the label "direct" is kept for the unshrunk z.'
            )
        rows = compare(
            {label: self._fit(resolve(each)) for label, each in methods.items()}, replication
        )
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")
        if table["risk"].min() < 0:
            warn(
                "Noise has taken an estimated risk below zero. The differences are still "
                "informative."
            )
        return table

    def _fit(self, estimator: Estimator) -> Fit:
        sample = self._sample
        if reason := self._refusal(estimator):
            raise InputError(
                f"{estimator.name} cannot use {reason}. Drop that, or use one of "
                f"{', '.join(self._able(METHODS))}."
            )
        fit = suited(estimator.bind(self._labels), sample).fit(sample)
        if not fit.converged:
            warn(f"{estimator.name} did not converge. Simplify the formula, or use another method.")
        return fit

    def _naming(self, fit: Fit) -> "EBModel":
        """A model whose `exog_names` label this fit's coefficients, as statsmodels expects.

        Among several large factors, which aliased columns are dropped depends on the method.
        """
        units = self._sample.units
        is_open = units.has_several_factors and len(units.unaliased) < units.X.shape[1]
        found = fit.coefficients() if is_open else None
        if found is None or np.array_equal(found.coordinates.kept, units.unaliased):
            return self
        model = copy(self)
        model._kept = found.coordinates.kept
        return model

    def _refusal(self, estimator: Estimator) -> str | None:
        """What the model has that the method would ignore."""
        units, counts = self._sample.units, self._sample.errors.counts is not None
        if units.W is not None and not estimator.uses_scale:
            return "scale="
        if units.is_joint and not estimator.takes_shared(counts):
            return "shared terms" + " with counts" * counts if units.shared else "cov(V)"
        return None

    def _able(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self._refusal(resolve(name))]

    def _labels(self, values: Any, argument: str) -> Indices:
        return self._reader.frame.labels(
            values, argument, self._reader.layout.subsets[0].positions
        )[0]


def _weighted(reader: Reader, loss_weights: Any) -> Sample:
    if loss_weights is None:
        return reader.sample
    weights = reader.frame.weights(loss_weights, "loss_weights", reader.layout.subsets[0].positions)
    if not weights.any():
        raise InputError("loss_weights is zero in every fitted row. Some must be positive.")
    return reader.sample.with_loss_weights(weights)

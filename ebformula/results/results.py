"""The results of a fit."""

from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError, check_choice, check_probability, warn
from ebformula.inference.benchmark import METHODS, Benchmarked
from ebformula.inference.estimates import Estimates
from ebformula.inference.precision import ChiSquareTest
from ebformula.inference.replicates import FULL_REPS, Replication, default_reps
from ebformula.inference.risk import Risk
from ebformula.inputs.messages import refuse
from ebformula.inputs.reader import Reader
from ebformula.numerics.arrays import Array
from ebformula.results.coefficients import RegressionMembers
from ebformula.results.components import components_table
from ebformula.results.diagnostics import Diagnostics
from ebformula.results.plotting import PlotMembers
from ebformula.results.prediction import Prediction
from ebformula.results.regions import read_regions, read_targets
from ebformula.results.summarise import summarise


class Results(RegressionMembers, PlotMembers):
    """A fitted model. Per-unit values are Series on the input's index, in the input's order.

    A quantity that the method does not have raises `NotAvailableError`. Results can be pickled,
    but only for the same version of the package: `summary_frame` is what to keep.

    Examples
    --------
    >>> import ebformula as ebf
    >>> data = ebf.datasets.load_schools()
    >>> results = ebf.eb("share ~ low_income | se", data).fit("sure2")
    >>> results.risk().relative < 0.8
    True
    """

    def __init__(self, model: Any, reader: Reader, estimates: Estimates) -> None:
        super().__init__(estimates, reader.frame.index)
        self.model = model
        self._reader, self._fit = reader, estimates.analysis.fit

    def __repr__(self) -> str:
        return f"<Results of {self.method} for {len(self._index):,} units; see .summary()>"

    @property
    def method(self) -> str:
        """The method's name."""
        return self._fit.estimator.name

    @property
    def converged(self) -> bool:
        """Whether the fit met its tolerance. If it did not, fitting gave a warning."""
        return self._fit.converged

    @property
    def prior_variance(self) -> float | pd.Series:
        """A: a float, or a Series where it varies by unit.

        For ``james-stein``, ``monm`` and ``mon`` it is the A that each unit's γ implies. With
        shared terms it is the variance of each row's θ given every z but its own.
        """
        own = self._estimates.analysis.fitted.prior.variance
        if own is None:
            raise self._lacks("prior variance. See gamma_curve()")
        if own.size == 1:
            return float(own[0, 0])
        return self._series(self._estimates.prior_variance, "prior_variance")

    @property
    def prior_variance_se(self) -> float:
        """The standard error of a Fay-Herriot estimate of A."""
        if (se := self._fit.prior_variance_se()) is None:
            raise self._lacks("standard error for A")
        return se

    def prior_variance_interval(self, alpha: float = 0.05) -> tuple[float, float]:
        """The profile-likelihood interval for A or, from ``hb``, the credible interval."""
        check_probability("alpha", alpha)
        if (ends := self._fit.prior_variance_interval(alpha)) is None:
            raise self._lacks('interval for A. Use "reml" or "hb"')
        return ends

    @property
    def variance_components(self) -> pd.DataFrame:
        """A row for each variance and correlation: ``estimate``, ``se``, and a 95% interval.

        ``A`` is the variance of each row's own effect. What the method does not give is NaN.
        """
        if (table := components_table(self._estimates.analysis, 0.05)) is None:
            raise self._lacks("variance components. See prior_variance or gamma_curve()")
        return table

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """Each shared term's fitted effects, with ``estimate`` and ``se``, indexed by its labels.

        Several effects within a group have their names as a last level of the index.
        """
        analysis, tables = self._estimates.analysis, {}
        if not (terms := self._fit.sample.units.shared):
            raise self._lacks("random effects: the formula has no shared terms")
        found = self._fit.term_effects() or analysis.normal.term_effects()
        for term, labels, (effects, se) in zip(
            terms, self._reader.effect_labels, found, strict=True
        ):
            names = [each.name for each in term.parameters if each.bounds is None]
            table = pd.DataFrame({"estimate": effects[:, 0], "se": se[:, 0]}, labels)
            if len(names) > 1:
                columns = [name.removeprefix(f"{term.name}: ") for name in names]
                both = {
                    k: pd.DataFrame(x, labels, columns).stack()
                    for k, x in [("estimate", effects), ("se", se)]
                }
                table = pd.DataFrame(both)
            tables[term.name if len(names) > 1 else names[0]] = table
        return tables

    @property
    def resid(self) -> pd.Series:
        """z less the prior mean, on the scale that was fitted."""
        return self._series(self._estimates.residuals, "resid")

    @property
    def sure(self) -> float:
        """Stein's risk estimate with the tuning held fixed. It is too low; `risk` is not."""
        return self._fit.sure()

    @property
    def precision_test(self) -> ChiSquareTest:
        """The test of whether precision predicts the effect: ``statistic``, ``df``, ``pvalue``."""
        if (test := self._estimates.analysis.precision_test) is None:
            raise self._lacks("precision test here: se is constant, or the covariates allow for it")
        return test

    def gamma_curve(self, variance: Any) -> Array:
        """γ at each sampling variance σ², on the scale that was fitted."""
        values = np.asarray(variance)
        if values.dtype.kind not in "iuf" or not np.all(values >= 0):
            raise InputError("gamma_curve takes variances σ², which are numbers of at least 0.")
        typical = self._fit.sample.variance[0]
        flat = np.clip(values.astype(float).ravel(), 1e-30 * typical, 1e30 * typical)
        return (self._fit.gamma_curve(flat) if flat.size else flat).reshape(values.shape)[()]

    def summary(self, alpha: float = 0.05) -> Any:
        """A statsmodels ``Summary``: print it, or use ``as_html``, ``as_latex`` or ``as_csv``."""
        check_probability("alpha", alpha)
        return summarise(self._estimates, self._reader, alpha)

    def risk(
        self,
        reps: int | None = None,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Risk:
        """How wrong the shrunken estimates are on average, with no prior assumed.

        Parameters
        ----------
        reps : int, optional
            Refits that measure the cost of tuning: 200, and fewer above 1,000 units.
        seed : int
            Seeds the refits. Results do not depend on `n_jobs`.
        n_jobs : int, optional
            joblib's workers. By default, all cores for long jobs.
        progress : bool, optional
            By default, long jobs show a bar in a terminal or a notebook.
        """
        replication = Replication(
            default_reps(self.nobs) if reps is None else reps, seed, n_jobs, progress
        )
        risk = self._estimates.risk(replication)
        if risk.note:
            warn(risk.note)
        return risk

    def bootstrap_mse(
        self,
        reps: int = FULL_REPS,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.Series:
        """Each unit's MSE by parametric bootstrap, repeating any transform and benchmark.

        The arguments are those of `risk`. ``attrs["failed"]`` counts the refits that failed.
        """
        mse, failed = self._estimates.bootstrap_mse(Replication(reps, seed, n_jobs, progress))
        series = self._series(mse, "mse")
        series.attrs["failed"] = failed
        return series

    def get_prediction(self, data: Any = None, **arrays: Any) -> Prediction:
        """Estimates for new units, with the fit frozen.

        Units that bring z and se are shrunk; the others get the prior mean. For a model built from
        arrays, `data` is the new X, and ``z``, ``se``, ``offset`` and ``scale`` are keywords.
        """
        if data is None and not arrays:
            return self
        frame, layout = self._reader.read(data, **arrays)
        if self._estimates.adjustment:
            warn("New units are not part of the benchmark, so their estimates are not adjusted.")
        return Prediction(Estimates(self._estimates.analysis, layout), frame.index)

    def predict(self, data: Any = None, **arrays: Any) -> pd.Series:
        """The estimates of `get_prediction`."""
        return self.get_prediction(data, **arrays).fittedvalues

    def benchmark(
        self,
        target: Any,
        weights: Any = None,
        method: str = "difference",
        by: Any = None,
        total: bool = False,
    ) -> "Results":
        """New results whose weighted mean is the target.

        Parameters
        ----------
        target : float, dict or Series
            One figure or, with `by`, one for each group.
        weights : str or array_like, optional
            A column or a value for each row, such as populations. They are normalised within each
            group. By default they are equal.
        method : {"difference", "ratio", "mse"}
            Add a constant, multiply by one, or move each unit in proportion to its MSE.
        by : str or array_like, optional
            Each row's group.
        total : bool
            Match the weighted sum instead.
        """
        check_choice("method", method, METHODS)
        source = self._estimates
        regions, labels = read_regions(self._reader.frame, source.estimate, weights, by, total)
        targets = read_targets(target, labels)
        adjusted = Benchmarked(source.analysis, source.layout, source, regions, targets, method)
        low, high = source.layout.observations.bounds
        refuse(
            (adjusted.estimate < low) | (adjusted.estimate > high),
            self._index,
            f"Benchmarking takes the estimate outside [{low:g}, {high:g}]",
            'Check the target\'s units, or try method="ratio" or "mse".',
        )
        return Results(self.model, self._reader, adjusted)

    def aggregate(
        self,
        by: Any = None,
        weights: Any = None,
        total: bool = False,
        reps: int = FULL_REPS,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Each region's ``estimate``, its ``mse`` and its count of ``units``.

        The MSE is bootstrapped, so it counts the error that areas share through the coefficients.
        The arguments are those of `benchmark` and `risk`.
        """
        estimates = self._estimates
        regions, labels = read_regions(self._reader.frame, estimates.estimate, weights, by, total)
        columns = {
            "estimate": regions.add(estimates.estimate),
            "mse": regions.mse(estimates, Replication(reps, seed, n_jobs, progress)),
            "units": np.bincount(regions.codes),
        }
        return pd.DataFrame(columns, index=labels)

    def diagnostics(
        self, cv_threshold: float = 0.2, W: Any = None, area: Any = None
    ) -> Diagnostics:
        """Residuals, outliers, goodness of fit, and coefficients of variation before and after.

        Parameters
        ----------
        cv_threshold : float
            The largest coefficient of variation that can be published.
        W : optional
            Neighbours, in any form that ``car`` takes, for Moran's I of the residuals.
        area : str or array_like, optional
            Each row's area in W. By default, the data's index.
        """
        check_probability("cv_threshold", cv_threshold)
        checks = Diagnostics.of(self._estimates, self._index, cv_threshold)
        if W is None and area is not None:
            raise InputError("area names each row's place in W, so it needs W too.")
        if W is None:
            return checks
        labels = (
            self._index.to_series() if area is None else self._reader.frame.per_row(area, "area")
        )
        return checks.with_moran(W, labels, area if isinstance(area, str) else "area")

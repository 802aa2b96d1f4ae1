"""The results of a fit."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError, check_choice, check_probability, warn
from ebformula.inference.estimates import Estimates
from ebformula.inference.intervals import KINDS
from ebformula.inference.precision import ChiSquareTest
from ebformula.inference.replicates import FULL_REPS, Replication
from ebformula.inference.risk import Risk
from ebformula.inputs.reader import Reader
from ebformula.inputs.responses.base import Response
from ebformula.numerics.arrays import Array
from ebformula.results.diagnostics import Diagnostics
from ebformula.results.paragraph import methods_paragraph
from ebformula.results.plotting import PlotMembers
from ebformula.results.population import PopulationMembers
from ebformula.results.prediction import Prediction
from ebformula.results.prior import PriorMembers
from ebformula.results.publication import LIMITS, flags, gains, variation
from ebformula.results.regions import RegionMembers
from ebformula.results.summarise import summarise


class Results(PriorMembers, RegionMembers, PopulationMembers, PlotMembers):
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
        super().__init__(estimates, reader.frame, _estimand(reader.response))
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
            raise self._lacks(
                "precision test: the variances used are equal, or covariates span them"
            )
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
        return summarise(self._estimates, self._reader, alpha, self._robust)

    def official_table(
        self,
        limits: Mapping[str, float] | None = None,
        n: Any = None,
        alpha: float = 0.05,
        interval: str = "robust",
    ) -> pd.DataFrame:
        """The table that a statistical office publishes: one row for each input row.

        Parameters
        ----------
        limits : dict, optional
            Each quality flag, and the largest coefficient of variation that earns it. By default,
            ``{"reliable": 0.2, "use with caution": 0.3}``. Any larger one is ``unreliable``.
        n : str or array_like, optional
            Each row's sample size. By default, any that the formula gave after the bar.
        alpha, interval
            As in `summary_frame`.

        Returns
        -------
        DataFrame
            ``n`` or ``exposure``, if known; ``direct`` and ``direct_cv``; ``estimate``,
            ``rmse``, ``cv``, ``ci_lower`` and ``ci_upper``; the ``gain``, which is the share of the
            direct estimate's squared error that is saved; ``quality``; and ``status``.
        """
        estimates, cv = self._estimates, variation(self._estimates)
        quality = flags(cv["estimate"], LIMITS if limits is None else limits)
        size = estimates.layout.observations.errors.sample_size
        size = size if n is None else self._data.numbers(n, "n")
        name = "exposure" if n is None and "exposure" in self._reader.response.labels else "n"
        low, high = estimates.interval(alpha, interval)
        columns = {
            **({} if size is None else {name: size if (size % 1).any() else size.astype(int)}),
            "direct": estimates.layout.observations.direct,
            "direct_cv": cv["direct"],
            "estimate": estimates.estimate,
            "rmse": np.sqrt(estimates.mse),
            "cv": cv["estimate"],
            "ci_lower": low,
            "ci_upper": high,
            "gain": gains(estimates),
            "quality": quality,
            "status": self.status.array,
        }
        return self._frame(columns)

    def methods_paragraph(self, interval: str = "robust") -> str:
        """What was fitted, and how the intervals were made, in plain words for a paper."""
        check_choice("interval", interval, KINDS)
        return methods_paragraph(self._estimates, self._reader, interval, version("ebformula"))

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
            Refits that measure the cost of tuning: 200, or fewer where they are slow.
        seed : int
            Seeds the refits. Results do not depend on `n_jobs`.
        n_jobs : int, optional
            joblib's workers. By default, all cores for long jobs.
        progress : bool, optional
            By default, long jobs show a bar in a terminal or a notebook.
        """
        replication = Replication(
            self._estimates.analysis.risk_reps if reps is None else reps, seed, n_jobs, progress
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
        return Prediction(Estimates(self._estimates.analysis, layout), frame, self._name)

    def predict(self, data: Any = None, **arrays: Any) -> pd.Series:
        """The estimates of `get_prediction`."""
        return self.get_prediction(data, **arrays).fittedvalues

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
        labels = self._index.to_series() if area is None else self._data.per_row(area, "area")
        return checks.with_moran(W, labels, area if isinstance(area, str) else "area")


def _estimand(response: Response) -> str:
    """What is estimated: for counts, a rate."""
    if not {"trials", "exposure"} & set(response.labels):
        return response.z_name
    size = response.error_name
    return f"{response.z_name} / " + (size if size.isidentifier() else f"({size})")

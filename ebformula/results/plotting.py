"""The `plot_*` methods: each gathers its arrays and hands them to `report`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ebformula.errors import check_probability
from ebformula.inference import checks
from ebformula.inputs.reader import Reader
from ebformula.protocol import Fit
from ebformula.report import plots, unit_plots
from ebformula.report.tables import distinct_names
from ebformula.results.prediction import Prediction
from ebformula.results.publication import variation

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class PlotMembers(Prediction):
    """Each draws on `ax`, or on a new figure, and returns the figure."""

    _fit: Fit
    _reader: Reader

    def plot_gamma(self, *others: "PlotMembers", ax: "Axes | None" = None) -> "Figure":
        """γ against σ², with the curves of any other fits overlaid."""
        units = self._fit.sample.variance
        low, high = units.min(), units.max()
        variance = np.geomspace(*((low, high) if high > 1.01 * low else (low / 4, high * 4)), 400)
        fits = [each._fit for each in (self, *others)]
        labels = distinct_names([fit.estimator.name for fit in fits])
        curves = {label: fit.gamma_curve(variance) for label, fit in zip(labels, fits, strict=True)}
        return plots.gamma_curves(curves, variance, units, ax)

    def plot_shrinkage(self, ax: "Axes | None" = None) -> "Figure":
        """A line from each direct estimate to its shrunken one, for at most 40 units."""
        return unit_plots.shrinkage(self._pairs(), self._name, ax)

    def plot_direct(self, ax: "Axes | None" = None) -> "Figure":
        """The shrunken estimates against the direct ones."""
        return unit_plots.against_direct(self._pairs(), self._name, ax)

    def plot_cv(self, threshold: float = 0.2, ax: "Axes | None" = None) -> "Figure":
        """Each unit's coefficient of variation before and after, and how many are under a limit."""
        check_probability("threshold", threshold)
        cv = self._frame(variation(self._estimates)).dropna(subset="estimate")
        return unit_plots.variation(cv, threshold, ax)

    def plot_caterpillar(
        self, alpha: float = 0.05, interval: str = "robust", ax: "Axes | None" = None
    ) -> "Figure":
        """The estimates in order, with the intervals of `summary_frame`, named by the index."""
        frame = self.summary_frame(alpha, interval).dropna(subset="estimate")
        return unit_plots.caterpillar(frame, self._name, 1 - alpha, ax)

    def _pairs(self) -> pd.DataFrame:
        return self._frame({k: self._column(k) for k in ("direct", "estimate", "gamma")}).dropna()

    def plot_risk(self, ax: "Axes | None" = None) -> "Figure":
        """SURE as a function of A, about this fit's prior mean."""
        posterior = self._estimates.analysis.fitted.posterior
        own, linked = posterior.prior_variance, posterior.sample.errors.counts is not None
        fitted = float(own[0, 0]) if own is not None and own.size == 1 and not linked else None
        direct = float(self._fit.sample.variance.mean())
        return plots.risk_curve(*checks.sure_curve(posterior), direct, fitted, ax)

    def plot_residuals(self, ax: Any = None) -> "Figure":
        """Standardised residuals: a quantile plot and, given no axes or two, a plot against σ."""
        residuals = checks.standardised_residuals(self._estimates.analysis.fitted)
        return plots.residuals(residuals, np.sqrt(self._fit.sample.variance), ax)

    def plot_prior(self, ax: "Axes | None" = None) -> "Figure":
        """The fitted law of the effects over the direct estimates, on the scale that was fitted.

        For a method that fits no prior, the law is the one that its MSE is bootstrapped from.
        """
        layout, analysis = self._estimates.layout, self._estimates.analysis
        transform, subset = layout.observations.transform, layout.subsets[0]
        direct = layout.observations.z[subset.positions]
        edges, density = checks.prior_density(analysis.fitted, subset.offset, direct)
        label = self._name + (f" ({transform.name} scale)" if transform else "")
        source = "" if analysis.has_prior else f" (from {analysis.generator.estimator.name})"
        return plots.prior(edges, density, direct, label, source, ax)

"""Estimates for a table of units, labelled by its index."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError, check_choice, check_count, warn
from ebformula.inference import decisions
from ebformula.inference.estimates import Estimates
from ebformula.inference.joint import all_draws
from ebformula.inputs.frame import Frame
from ebformula.layout import Status
from ebformula.numerics.arrays import Array
from ebformula.report import maps
from ebformula.results.geography import map_panels
from ebformula.results.publication import variation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_DRAWN = 200_000_000
_STATUS_LABELS = np.array([status.label for status in Status], dtype=object)


class Prediction:
    """One estimate for each row, in the rows' order. `Results` is this for the model's own rows.

    Examples
    --------
    >>> import ebformula as ebf
    >>> results = ebf.eb("z ~ 1 | se", ebf.datasets.simulate_xkb(1, n=100)).fit()
    >>> new = {"z": [2.0, None], "se": [0.5, None]}
    >>> results.get_prediction(new).summary_frame()["status"].tolist()
    ['shrunk', 'not sampled']
    """

    def __init__(self, estimates: Estimates, data: Frame, name: str) -> None:
        self._estimates, self._data, self._index, self._name = estimates, data, data.index, name

    def _series(self, values: Any, name: str) -> pd.Series:
        return pd.Series(values, index=self._index, name=name, copy=True)

    def _frame(self, columns: dict[str, Any]) -> pd.DataFrame:
        return pd.DataFrame(columns).set_axis(self._index)

    @property
    def fittedvalues(self) -> pd.Series:
        """The shrunken estimates."""
        return self._series(self._estimates.estimate, "estimate")

    @property
    def prior_mean(self) -> pd.Series:
        """m(x), with any offset: what each unit is shrunk towards."""
        return self._series(self._estimates.prior_mean, "prior_mean")

    @property
    def gamma(self) -> pd.Series:
        """γ, the weight on the unit's own z: 0 if it was not sampled, 1 if it was not shrunk."""
        return self._series(self._estimates.gamma, "gamma")

    @property
    def mse(self) -> pd.Series:
        """Each unit's mean squared error under the fitted prior, the cost of fitting included."""
        return self._series(self._estimates.mse, "mse")

    @property
    def sampling_variance(self) -> pd.Series:
        """The σ² that was used for each unit, on the scale that was fitted.

        It differs from se² where the standard errors were pooled, or found to be noisy.
        """
        return self._series(self._estimates.sampling_variance, "sampling_variance")

    @property
    def status(self) -> pd.Series:
        """``shrunk``, ``not sampled``, ``exact`` or ``no covariates``."""
        labels = pd.Series(_STATUS_LABELS).array.take(self._estimates.layout.status)
        return self._series(labels, "status")

    def summary_frame(self, alpha: float = 0.05, interval: str = "robust") -> pd.DataFrame:
        """The table to keep: one row for each input row.

        Parameters
        ----------
        alpha : float
            One less the intervals' coverage.
        interval : {"robust", "normal", "credible"}
            ``"robust"`` covers that share of the units on average, whatever the law of their
            effects. ``"normal"`` is estimate ± z·√MSE, and ``"credible"`` gives quantiles of the
            posterior; both rely on the fitted prior.

        Returns
        -------
        DataFrame
            ``direct, se, prior_mean, gamma, estimate, mse, ci_lower, ci_upper, status``.
        """
        estimates, observed = self._estimates, self._estimates.layout.observations
        low, high = estimates.interval(alpha, interval)
        return self._frame(
            {
                "direct": observed.direct,
                "se": observed.se,
                "prior_mean": estimates.prior_mean,
                "gamma": estimates.gamma,
                "estimate": estimates.estimate,
                "mse": estimates.mse,
                "ci_lower": low,
                "ci_upper": high,
                "status": self.status.array,
            }
        )

    def prob_above(self, c: float) -> pd.Series:
        """The posterior probability that each unit's true value exceeds `c`."""
        chances = decisions.prob_above(self._estimates, c)
        self._qualify()
        return self._series(chances, "prob_above")

    def ranks(self, alpha: float = 0.05, seed: int = 0) -> pd.DataFrame:
        """Each unit's expected ``rank``, with ``ci_lower`` and ``ci_upper``. The largest is 1."""
        table: Array = decisions.ranks(self._estimates, alpha, seed)
        self._qualify()
        return self._frame(dict(zip(["rank", "ci_lower", "ci_upper"], table, strict=True)))

    def prob_top(self, share: float = 0.1, lowest: bool = False, seed: int = 0) -> pd.Series:
        """Each unit's posterior chance of being in the top `share`, or with `lowest` the bottom."""
        chances = decisions.prob_top(self._estimates, share, lowest, seed)
        self._qualify()
        return self._series(chances, "prob_top")

    def sample(self, draws: int = 1000, seed: int = 0) -> pd.DataFrame:
        """Joint posterior draws of the true values: a row for each row, a column for each draw.

        They carry the errors that rows share, through the coefficients and any shared terms, so
        any function of a column is a draw of that function.
        """
        check_count("draws", draws, 1)
        check_count("seed", seed, 0)
        if draws * len(self._index) > _MOST_DRAWN:
            raise InputError(
                f"{draws:,} draws of {len(self._index):,} rows are past the limit of "
                f"{_MOST_DRAWN:,} values. Take fewer at a time, with other seeds."
            )
        parts = list(all_draws(self._estimates, draws, seed))
        self._qualify()
        return pd.DataFrame(np.vstack(parts).T, index=self._index, copy=False)

    def discoveries(self, fdr: float = 0.1, threshold: float = 0.0) -> pd.DataFrame:
        """The units that can be declared above or below `threshold`, at a false sign rate `fdr`.

        An effect equal to the threshold counts as a false sign, and so does prior mass that the
        data cannot tell from the threshold.

        Returns
        -------
        DataFrame
            The declared units alone, in the input's order: ``estimate``, ``sign`` (1 or −1) and
            ``lfsr``, the chance that the sign is wrong.
        """
        sign, wrong, declared = decisions.discoveries(self._estimates, fdr, threshold)
        self._qualify()
        table = self._frame({"estimate": self._estimates.estimate, "sign": sign, "lfsr": wrong})
        return table[declared].astype({"sign": int})

    def plot_map(
        self,
        shapes: Any,
        show: str | Sequence[str] = "estimate",
        above: float | None = None,
        area: Any = None,
        by: Any = None,
        ax: Any = None,
    ) -> "Figure":
        """A map, or several on one scale of colours. Areas without a value are grey.

        Parameters
        ----------
        shapes : GeoDataFrame or GeoSeries
            Indexed by area, or with a column named as `area` is.
        show : str or list of str
            ``"estimate"``, ``"direct"``, ``"prior_mean"``, ``"rmse"``, ``"cv"`` or ``"gamma"``.
        above : float, optional
            Show instead the chance that the true value exceeds this.
        area : str or array_like, optional
            Each row's area. By default, the data's index.
        by : str or array_like, optional
            Each row's panel, such as its year.
        """
        if above is None:
            shown = {name: self._column(name) for name in np.atleast_1d(show).tolist()}
            label = ", ".join(shown) if {"cv", "gamma"} & set(shown) else self._name
        elif show == "estimate":
            shown, label = {"": self.prob_above(above).to_numpy()}, f"P(true value > {above:g})"
        else:
            raise InputError("above= maps a chance, so it takes no show=. Drop one.")
        geometry, panels, across = map_panels(shapes, self._data, shown, area, by)
        return maps.choropleths(geometry, panels, across, label, above is not None, ax)

    def _column(self, name: str) -> Array:
        estimates = self._estimates
        columns: dict[str, Callable[[], Array]] = {
            "estimate": lambda: estimates.estimate,
            "direct": lambda: estimates.unshrunk[0],
            "prior_mean": lambda: estimates.prior_mean,
            "rmse": lambda: np.sqrt(estimates.mse),
            "cv": lambda: variation(estimates)["estimate"],
            "gamma": lambda: estimates.gamma,
        }
        check_choice("show", name, tuple(columns))
        return columns[name]()

    def _qualify(self) -> None:
        """Say what a decision rests on, where that is not what the user may think."""
        analysis = self._estimates.analysis
        if reason := analysis.lacks_posterior:
            warn(
                f"{analysis.fit.estimator.name} {reason}, so this rests on a working posterior: "
                "normal, about its estimate, with its MSE."
            )
        if self._estimates.adjustment:
            warn("Decisions come from the model's posterior, which benchmarking does not adjust.")

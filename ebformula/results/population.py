"""The members of `Results` that describe the true values as a population."""

from functools import cached_property
from typing import Any

import numpy as np

from ebformula.errors import InputError
from ebformula.formula.names import caller_names
from ebformula.inference.population.direct import DirectEstimates
from ebformula.inference.population.moments import Moments
from ebformula.inputs.frame import Frame
from ebformula.results.distribution import Distribution
from ebformula.results.prediction import Prediction
from ebformula.results.regression import RegressionResults, regress


class PopulationMembers(Prediction):
    """They start from the direct estimates, so the method hardly matters, and no benchmark does."""

    @cached_property
    def _direct(self) -> DirectEstimates:
        return DirectEstimates(self._estimates)

    def distribution(self, weights: Any = None) -> Distribution:
        """The mean and spread of the true values, and the share above any threshold.

        The shrunken estimates are closer together than the true values, so their own standard
        deviation is too small.

        Parameters
        ----------
        weights : str or array_like, optional
            A column, or a value for each row, such as populations. By default units count alike.

        Examples
        --------
        >>> import ebformula as ebf
        >>> results = ebf.eb("z ~ 1 | se", ebf.datasets.simulate_xkb(1, n=5000)).fit()
        >>> round(results.distribution().sd, 1)
        1.0
        """
        rows = np.flatnonzero(~np.isnan(self._direct.z))
        stakes = np.ones(len(rows))
        if weights is not None:
            stakes = self._data.weights(weights, "weights", rows)
        if np.count_nonzero(stakes[np.isin(rows, self._direct.fitted)]) < 3:
            raise InputError("A distribution needs three fitted rows, with positive weights.")
        return Distribution(
            Moments(self._direct, rows[stakes > 0], stakes[stakes > 0] / stakes.sum())
        )

    def regress(
        self,
        formula: str,
        data: Any = None,
        *,
        unit: Any = None,
        cluster: Any = None,
        weights: Any = None,
    ) -> RegressionResults:
        """Regress on the true values, which the formula calls ``effect``.

        It corrects for the noise in the direct estimates, and stays consistent where precision
        predicts the effect. The outcome must not share that noise, as it would if it were measured
        on the same people.

        Parameters
        ----------
        formula : str
            Such as ``"y ~ effect + w"``, ``"y ~ effect * C(g)"`` or ``"effect ~ w"``.
        data : DataFrame, Table or dict, optional
            By default, the model's. Its rows are matched to the model's by their index.
        unit : str or array_like, optional
            Each row's unit: a value of the model's column of that name, or else of its index.
            Several rows may have one unit, and are then clustered on it.
        cluster, weights : str or array_like, optional
            A column, or a value for each row.

        Examples
        --------
        >>> import ebformula as ebf
        >>> data = ebf.datasets.simulate_xkb(1, n=5000).eval("y = 2 * truth")
        >>> slopes = ebf.eb("z ~ 1 | se", data).fit().regress("y ~ effect").params
        >>> round(float(slopes["effect"]))
        2
        """
        frame = self._data if data is None else Frame(data)
        return regress(
            self._direct, self._data, formula, frame, caller_names(), unit, cluster, weights
        )

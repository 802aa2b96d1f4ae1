"""The members that statsmodels' users expect of a regression."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import NotAvailableError, check_probability
from ebformula.formula.constraints import read_constraints
from ebformula.inference.coefficients import CoefficientEstimates, two_sided
from ebformula.inputs.reader import Reader
from ebformula.numerics.mixtures import normal_quantile
from ebformula.protocol import Coefficients, Fit, Likelihood


class RegressionMembers:
    """Coefficients and likelihood. What a method lacks raises `NotAvailableError`."""

    _fit: Fit
    _reader: Reader

    def _lacks(self, what: str) -> NotAvailableError:
        return NotAvailableError(f"{self._fit.estimator.name} has no {what}.")

    def _labelled(
        self, found: Coefficients | None, names: list[str], what: str
    ) -> tuple[CoefficientEstimates, pd.Index]:
        if found is None:
            raise self._lacks(what)
        return label_coefficients(found, names)

    @cached_property
    def _mean(self) -> tuple[CoefficientEstimates, pd.Index]:
        what = "coefficients: its prior mean is not one linear function of the covariates"
        return self._labelled(self._fit.coefficients(), self._reader.names, what)

    @cached_property
    def _scale(self) -> tuple[CoefficientEstimates, pd.Index]:
        names = self._reader.scale_names
        what = "scale coefficients: pass scale= to the model"
        return self._labelled(self._fit.scale_coefficients(), names, what)

    @property
    def params(self) -> pd.Series:
        """The coefficients of the prior mean."""
        return pd.Series(self._mean[0].values, self._mean[1], copy=True)

    @property
    def bse(self) -> pd.Series:
        """Their standard errors, which allow for how the method weights the data."""
        return pd.Series(self._mean[0].se, self._mean[1])

    @property
    def tvalues(self) -> pd.Series:
        """`params` over `bse`."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values, from the normal distribution."""
        return two_sided(self.tvalues)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals for the coefficients. Those for the units are in `summary_frame`."""
        return coefficient_table(*self._mean, alpha).iloc[:, -2:].set_axis([0, 1], axis=1)

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the coefficients."""
        return pd.DataFrame(self._mean[0].covariance, self._mean[1], self._mean[1], copy=True)

    @property
    def scale_params(self) -> pd.Series:
        """The coefficients of ``scale=``: for log A, or in `SpikeSlab` the log odds of a null."""
        return pd.Series(self._scale[0].values, self._scale[1], copy=True)

    @property
    def scale_bse(self) -> pd.Series:
        """Their standard errors, from the observed information."""
        return pd.Series(self._scale[0].se, self._scale[1])

    def t_test(self, r_matrix: Any) -> Any:
        """Test each of some linear hypotheses: text such as ``"x1 = x2"``, R, or (R, q).

        Returns statsmodels' ``ContrastResults``.
        """
        from statsmodels.stats.contrast import ContrastResults

        matrix, target = read_constraints(r_matrix, list(self._mean[1]))
        effect, se = self._mean[0].contrast(matrix)
        return ContrastResults(
            effect=effect, statistic=(effect - target) / se, sd=se, distribution="norm"
        )

    def wald_test(self, r_matrix: Any, scalar: bool = True) -> Any:
        """Test linear hypotheses jointly, by χ². They are written as for `t_test`."""
        from statsmodels.stats.contrast import ContrastResults

        test = self._mean[0].wald(*read_constraints(r_matrix, list(self._mean[1])))
        statistic = test.statistic if scalar else np.array([[test.statistic]])
        return ContrastResults(
            statistic=statistic, df_denom=test.df, distribution="chi2", distargs=(test.df,)
        )

    @cached_property
    def _likelihood(self) -> Likelihood:
        likelihood = self._fit.likelihood()
        if likelihood is None:
            raise self._lacks("likelihood. Compare methods by their risk, with model.compare()")
        return likelihood

    def _penalised(self, penalty: float) -> float:
        if (criterion := self._likelihood.penalised(penalty)) is None:
            raise self._lacks("fixed number of parameters, so it has no AIC or BIC")
        return criterion

    @property
    def llf(self) -> float:
        """The ordinary log-likelihood at the fitted parameters, on the scale that was fitted.

        REML's own criterion cannot be compared across covariates, so it is not what is reported.
        This can be; ``"ml"`` maximises it, and is the method to choose covariates with.
        """
        return self._likelihood.value

    @property
    def aic(self) -> float:
        """−2·llf + 2k, where k counts the coefficients and the prior's parameters."""
        return self._penalised(2)

    @property
    def bic(self) -> float:
        """−2·llf + k·log(nobs)."""
        return self._penalised(float(np.log(self.nobs)))

    @property
    def nobs(self) -> int:
        """The number of units that were fitted."""
        return self._fit.sample.n


def label_coefficients(
    found: Coefficients, names: list[str]
) -> tuple[CoefficientEstimates, pd.Index]:
    """The estimates and their columns' names. With no columns named, there is one constant."""
    return CoefficientEstimates(found), pd.Index(
        [(names or ["Intercept"])[k] for k in found.coordinates.kept]
    )


def coefficient_table(
    estimated: CoefficientEstimates, names: pd.Index, alpha: float
) -> pd.DataFrame:
    """The usual six columns."""
    check_probability("alpha", alpha)
    values, se = estimated.values, estimated.se
    half = normal_quantile(alpha) * se
    columns = [values, se, values / se, two_sided(values / se), values - half, values + half]
    labels = ["coef", "std err", "z", "P>|z|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
    return pd.DataFrame(dict(zip(labels, columns, strict=True)), index=names)

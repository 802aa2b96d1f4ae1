"""The members that statsmodels' users expect of a regression."""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ebformula.errors import InputError, NotAvailableError, check_probability, warn
from ebformula.findings import Coefficients, Likelihood
from ebformula.formula.constraints import read_constraints
from ebformula.inference.coefficients import CoefficientEstimates
from ebformula.inputs.frame import Frame
from ebformula.inputs.reader import Reader
from ebformula.numerics.arrays import Indices
from ebformula.protocol import Fit
from ebformula.report.tables import interval_heads

_FEW_CLUSTERS = 10


class CoefficientMembers:
    """Coefficients, their errors, and tests of them."""

    _mean: tuple[CoefficientEstimates, pd.Index]

    @property
    def params(self) -> pd.Series:
        """The coefficients: of the prior mean, or of a regression on the true values."""
        return pd.Series(self._mean[0].values, self._mean[1], copy=True)

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return pd.Series(self._mean[0].se, self._mean[1])

    @property
    def tvalues(self) -> pd.Series:
        """`params` over `bse`; for a term in ``effect``, over its standard error were it zero."""
        return pd.Series(self._mean[0].statistics, self._mean[1])

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values: normal, or from Student's law where the errors are robust."""
        return pd.Series(self._mean[0].pvalues, self._mean[1])

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals for the coefficients. Those for the units are in `summary_frame`."""
        return coefficient_table(*self._mean, alpha).iloc[:, -2:].set_axis([0, 1], axis=1)

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the coefficients."""
        return pd.DataFrame(self._mean[0].covariance, self._mean[1], self._mean[1], copy=True)

    def t_test(self, r_matrix: Any) -> Any:
        """Test each of some linear hypotheses: text such as ``"x1 = x2"``, R, or (R, q).

        Returns statsmodels' ``ContrastResults``.
        """
        from statsmodels.stats.contrast import ContrastResults

        matrix, target = read_constraints(r_matrix, list(self._mean[1]))
        effect, se = self._mean[0].contrast(matrix)
        statistic, df = self._mean[0].tests(matrix, target), self._mean[0].df(matrix).min()
        if np.isfinite(df):
            return ContrastResults(effect=effect, t=statistic, sd=se, df_denom=df)
        return ContrastResults(effect=effect, statistic=statistic, sd=se, distribution="norm")

    def wald_test(self, r_matrix: Any, scalar: bool = True) -> Any:
        """Test linear hypotheses jointly: by χ², or with robust errors by F. See `t_test`."""
        from statsmodels.stats.contrast import ContrastResults

        matrix, target = read_constraints(r_matrix, list(self._mean[1]))
        test, df = self._mean[0].wald(matrix, target), self._mean[0].df(matrix).min()
        statistic = test.statistic if scalar else np.array([[test.statistic]])
        if np.isfinite(df):
            # Hotelling's scaling, for a covariance that was estimated on df degrees of freedom.
            if (left := df - test.df + 1) < 1:
                raise InputError(
                    f"There are too few clusters to test {test.df} constraints at once."
                )
            return ContrastResults(F=statistic * left / df / test.df, df_denom=left, df_num=test.df)
        return ContrastResults(
            statistic=statistic, df_denom=test.df, distribution="chi2", distargs=(test.df,)
        )


class RobustErrors(NamedTuple):
    """Coefficients whose errors do not rest on the model, and what the summary calls those."""

    estimates: CoefficientEstimates
    label: str


class RegressionMembers(CoefficientMembers):
    """Coefficients and likelihood. What a method lacks raises `NotAvailableError`."""

    _fit: Fit
    _reader: Reader
    _robust: RobustErrors | None = None

    def _lacks(self, what: str) -> NotAvailableError:
        return NotAvailableError(f"{self._fit.estimator.name} has no {what}.")

    def _labelled(
        self, found: Coefficients | None, names: list[str], what: str
    ) -> tuple[CoefficientEstimates, pd.Index]:
        if found is None:
            raise self._lacks(what)
        return label_coefficients(found, names)

    @cached_property
    def _mean(self) -> tuple[CoefficientEstimates, pd.Index]:  # type: ignore[override]
        what = "coefficients: its prior mean is not one linear function of the covariates"
        usual, names = self._labelled(self._fit.coefficients(), self._reader.names, what)
        return (self._robust.estimates if self._robust else usual), names

    @cached_property
    def _scale(self) -> tuple[CoefficientEstimates, pd.Index]:
        names = self._reader.scale_names
        what = "scale coefficients: pass scale= to the model"
        return self._labelled(self._fit.scale_coefficients(), names, what)

    def robust(self, cluster: Any = None) -> Self:
        """The same results, with errors for the coefficients that do not rest on the model.

        They are HC2 or, with a `cluster` column or a label for each row, CR2. Tests then use
        Student's law, on one less than the effective number of clusters.
        """
        source, equation = self._mean[0].source, self._fit.equation()
        if equation is None or not len(source.values):
            raise self._lacks(
                "robust errors here: they need coefficients, and no shared terms or cov(V), which "
                "already model how rows are related"
            )
        rows, other = self._reader.layout.subsets[0].positions, copy(self)
        clusters = None if cluster is None else read_clusters(self._reader.frame, cluster, rows)
        estimates = CoefficientEstimates.robust(source, equation, clusters)
        other._robust = RobustErrors(estimates, describe_clusters(clusters))
        del other._mean
        return other

    @property
    def scale_params(self) -> pd.Series:
        """The coefficients of ``scale=``: for log A, or in `SpikeSlab` the log odds of a null."""
        return pd.Series(self._scale[0].values, self._scale[1], copy=True)

    @property
    def scale_bse(self) -> pd.Series:
        """Their standard errors, from the observed information."""
        return pd.Series(self._scale[0].se, self._scale[1])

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
    columns = [values, se, estimated.statistics, estimated.pvalues, *estimated.interval(alpha)]
    test = "z" if estimated.freedom is None else "t"
    labels = ["coef", "std err", test, f"P>|{test}|", *interval_heads(alpha)]
    return pd.DataFrame(dict(zip(labels, columns, strict=True)), index=names)


def read_clusters(frame: Frame, cluster: Any, rows: slice | Indices) -> Indices:
    """Each of these rows' cluster, as a code."""
    codes, labels = frame.labels(cluster, "cluster", rows)
    if len(labels) < 2:
        raise InputError("cluster has one group. Clustered errors need several, and better dozens.")
    if len(labels) < _FEW_CLUSTERS:
        warn(f"With {len(labels)} clusters the standard errors are rough. Go by the intervals.")
    return codes


def describe_clusters(clusters: Indices | None) -> str:
    """What robust errors are called."""
    return "robust" if clusters is None else f"{clusters.max() + 1:,} clusters"

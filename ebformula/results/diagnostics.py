"""The record that `Results.diagnostics` returns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ebformula.inference import checks
from ebformula.inference.estimates import Estimates
from ebformula.inference.precision import ChiSquareTest
from ebformula.inputs.labels import as_labels
from ebformula.inputs.messages import listing, refuse
from ebformula.inputs.neighbours import Neighbours
from ebformula.numerics.mixtures import normal_quantile
from ebformula.report.tables import Table, number, p_value
from ebformula.results.publication import variation


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics:
    """Checks of a fit. Printing it gives a table.

    Attributes
    ----------
    residuals : Series
        (z − m)/√(A + σ² − Var m) under the normal model; NaN for rows that were not fitted.
    skewness, kurtosis, normality_pvalue : float
        Of those residuals: 0 and 3 if they are normal. The test is Shapiro-Wilk up to 5,000 units,
        and Jarque-Bera above.
    outliers : Series
        The residuals that are significant at 5% after Bonferroni's correction.
    brown : ChiSquareTest
        Brown's goodness of fit. A small p-value says that the estimates stray from the direct ones.
    precision_test : ChiSquareTest or None
        Whether precision predicts the effect.
    cv : DataFrame
        Each row's coefficient of variation, ``direct`` and ``estimate``.
    cv_threshold : float
        The largest that can be published.
    moran, moran_pvalue : float or None
        Given W, Moran's I of the areas' mean residuals. A small p-value says that neighbours are
        alike, so that a spatial term would help.
    """

    residuals: pd.Series
    skewness: float
    kurtosis: float
    normality_pvalue: float
    outliers: pd.Series
    brown: ChiSquareTest
    precision_test: ChiSquareTest | None
    cv: pd.DataFrame
    cv_threshold: float
    moran: float | None = None
    moran_pvalue: float = np.nan

    @classmethod
    def of(cls, estimates: Estimates, index: pd.Index, cv_threshold: float) -> "Diagnostics":
        """Run the checks."""
        part = estimates.analysis.fitted
        fitted = checks.standardised_residuals(part)
        residuals = pd.Series(np.nan, index=index, name="residual")
        residuals.iloc[estimates.layout.subsets[0].positions] = fitted
        outlying = np.abs(residuals.to_numpy()) > normal_quantile(0.05 / len(fitted))
        return cls(
            residuals,
            *checks.normality(fitted),
            residuals[outlying],
            checks.brown_test(part),
            estimates.analysis.precision_test,
            pd.DataFrame(variation(estimates)).set_axis(index),
            cv_threshold,
        )

    def with_moran(self, W: Any, areas: pd.Series, name: str) -> "Diagnostics":
        """Add Moran's I, over the areas that have a fitted row."""
        rows, index = self.residuals.notna().to_numpy(), self.residuals.index
        refuse(
            areas.isna().to_numpy() & rows, index, f"{name!r} is missing", "Give every row an area."
        )
        neighbours = Neighbours.read(W, as_labels(areas.dropna()).unique().sort_values(), name)
        places = neighbours.places(as_labels(areas[rows]), name, index[rows])
        means = self.residuals[rows].groupby(places).mean()
        statistic, pvalue = checks.moran(
            means.to_numpy(), neighbours.matrix[means.index][:, means.index]
        )
        return replace(self, moran=statistic, moran_pvalue=pvalue)

    @property
    def publishable(self) -> pd.Series:
        """How many rows have a coefficient of variation under the threshold, before and after."""
        return (self.cv < self.cv_threshold).sum()

    def __repr__(self) -> str:
        from ebformula.report.summary import SafeSummary

        (before, after), outliers = self.publishable, self.outliers.index
        medians = [
            number(np.median(x)) if len(x := self.cv[k].dropna()) else "n/a" for k in self.cv
        ]
        facts = {
            "Residual skewness, kurtosis": f"{number(self.skewness)}, {number(self.kurtosis)}",
            "Normality p-value": p_value(self.normality_pvalue),
            "Outlying units": f"{len(outliers)}, labelled {listing(outliers)}"
            if len(outliers)
            else "none",
            "Brown's goodness of fit": describe_test(self.brown),
            "Precision predicts the effect": describe_test(self.precision_test),
            "Moran's I of the residuals": None
            if self.moran is None
            else f"{number(self.moran)}, p-value {p_value(self.moran_pvalue)}",
            "Median CV, direct and shrunken": ", ".join(medians),
            f"Units with CV under {self.cv_threshold:g}": f"{before} direct, {after} shrunken",
        }
        return SafeSummary([Table.of_facts("Diagnostics", facts)], []).as_text()


def describe_test(test: ChiSquareTest | None) -> str | None:
    """The statistic and its p-value."""
    if test is None:
        return None
    return f"χ²({test.df}) = {number(test.statistic)}, p-value {p_value(test.pvalue)}"

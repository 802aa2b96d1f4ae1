"""The record that `Results.distribution` returns."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import check_probability, warn
from ebformula.findings import Component, Note
from ebformula.inference.population.moments import Moments
from ebformula.inference.population.share import Shares
from ebformula.numerics.mixtures import normal_quantile
from ebformula.report.tables import Table, interval_heads

WEAK = Note(
    "The signal is too weak to measure well: the variance of the true values is within about three "
    "standard errors of zero.",
    "Report the intervals, not the estimates.",
)


def describe_trust(trust: float) -> list[Note]:
    """Say so where noisy units counted less."""
    text = (
        f"Some units are so noisy that they count less: {trust:.0%} of the weight is left on the "
        "units' own estimates."
    )
    return [Note(text)] * (trust < 0.995)


class Distribution:
    """How the true values are spread, over the rows that have a direct estimate.

    The figures are on the scale of the estimates. They do not assume that the effects are normal,
    or unrelated to precision. Standard errors treat the units as a sample. Printing gives a table.

    Attributes
    ----------
    mean, mean_se : float
    sd, sd_se : float
        The standard deviation of the true values.
    residual_sd, residual_sd_se : float
        That of the true values less their prior means: what the covariates leave.
    reliability, reliability_se : float
        The share of the direct estimates' variance that is signal.
    weak : bool
        Whether the variance is within about three standard errors of zero.
    nobs : int
    """

    def __init__(self, moments: Moments) -> None:
        self._moments, self._shares = moments, Shares(moments)
        self.nobs, self.weak = len(moments.rows), bool(moments.total.is_weak)
        self.mean, self.mean_se = moments.mean
        self.sd, self.sd_se = moments.total.sd, moments.total.sd_se
        self.residual_sd, self.residual_sd_se = moments.residual.sd, moments.residual.sd_se
        self.reliability, self.reliability_se = moments.reliability
        if self.weak:
            warn(str(WEAK))

    def share_above(self, c: float) -> float:
        """The share of the true values that exceed `c`."""
        return self._shares.above(c)[0]

    def share_above_se(self, c: float) -> float:
        """Its standard error, which counts what the noise hides of the law's shape."""
        return self._shares.above(c)[1]

    def summary_frame(
        self, above: float | Iterable[float] = (), alpha: float = 0.05
    ) -> pd.DataFrame:
        """Each figure's ``estimate``, ``se`` and interval, with the share above each threshold."""
        check_probability("alpha", alpha)
        moments, half = self._moments, normal_quantile(alpha) * self.mean_se
        variances = moments.total.interval(alpha)
        rows = {
            "mean": (self.mean, self.mean_se, self.mean - half, self.mean + half),
            "sd": (self.sd, self.sd_se, *np.sqrt(variances)),
            "residual sd": (
                self.residual_sd,
                self.residual_sd_se,
                *np.sqrt(moments.residual.interval(alpha)),
            ),
            "reliability": (*moments.reliability, *moments.reliability_interval(alpha)),
        }
        thresholds: Any = above if np.iterable(above) and not isinstance(above, str) else [above]
        for c in thresholds:
            share, se = self._shares.above(c)
            rows[f"share above {c:.15g}"] = (share, se, *_wilson(share, se, self.nobs, alpha))
        return pd.DataFrame(rows, index=Component._fields).T

    def summary(self, above: float | Iterable[float] = (), alpha: float = 0.05) -> Any:
        """The same table to print, or to write by ``as_latex``, ``as_html`` or ``as_csv``."""
        from ebformula.report.summary import SafeSummary

        frame = self.summary_frame(above, alpha)
        frame.columns = ["estimate", "std err", *interval_heads(alpha)]
        notes = [WEAK] * self.weak + describe_trust(
            float(self._moments.weights @ self._moments.trust)
        )
        return SafeSummary(
            [Table.of_frame(f"The true values of {self.nobs:,} units", frame)], notes
        )

    def __repr__(self) -> str:
        return self.summary().as_text()


def _wilson(share: float, se: float, n: int, alpha: float) -> tuple[float, float]:
    """Wilson's interval, at the sample size that would give this standard error."""
    size = np.clip(share * (1 - share) / max(se**2, 1e-300), 0.5, None) if se > 1 / n else n
    added = normal_quantile(alpha) ** 2 / size
    centre = (share + added / 2) / (1 + added)
    half = np.sqrt(added * (share * (1 - share) + added / 4)) / (1 + added)
    return max(centre - half, 0.0), min(centre + half, 1.0)

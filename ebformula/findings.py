"""The records in which a `Fit` reports what it found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ebformula.numerics.arrays import Array
from ebformula.numerics.basis import Basis
from ebformula.numerics.columns import Coordinates


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Estimated coefficients and their covariance, in well-conditioned coordinates."""

    coordinates: Coordinates
    values: Array  # (p,)
    covariance: Array  # (p, p)


@dataclass(frozen=True, eq=False)
class Equation:
    """What the coefficients solve: their error is bread·Σ x_i·score_i, to first order."""

    basis: Basis
    scores: Array  # (n,)
    weights: Array  # (n,) each score's slope in its prior mean, negated
    bread: Array  # (p, p)


@dataclass(frozen=True)
class Likelihood:
    """The marginal log-likelihood at the fitted parameters."""

    value: float
    parameters: int | None  # None where they cannot be counted
    restricted: bool = False  # the parameters maximise REML's criterion instead

    def penalised(self, penalty: float) -> float | None:
        """−2ℓ plus a penalty for each parameter: 2 for AIC, and log n for BIC."""
        return None if self.parameters is None else -2 * self.value + penalty * self.parameters


class Note(NamedTuple):
    """What a reader should know, and what a user can do about it, which a paper leaves out."""

    finding: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.finding} {self.advice}".strip()


@dataclass(frozen=True, eq=False)
class Details:
    """What a method adds to the summary. Each table maps row labels to values."""

    tables: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    notes: tuple[Note | str, ...] = ()


class Component(NamedTuple):
    """A variance or a correlation. What is not known is NaN."""

    estimate: float
    se: float = np.nan
    ci_lower: float = np.nan
    ci_upper: float = np.nan


class StatedPrior(NamedTuple):
    """The (B, n) prior means that users are shown, and any variance."""

    mean: Array
    variance: Array | None


@dataclass(frozen=True, eq=False)
class CommonError:
    """The part of some units' posterior error that others share."""

    scores: Array  # (R, n) draws of it, each standard normal
    share: Array  # (n,) of each unit's posterior variance

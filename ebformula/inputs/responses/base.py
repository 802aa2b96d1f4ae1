"""What every way of giving the errors must provide."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from ebformula.errors import check_choice
from ebformula.inputs.plausibility import check_spread
from ebformula.layout import Observations
from ebformula.numerics.arrays import Array, Indices

MISSING_CODES = "Correct it, or set it to NaN if it is a code for a missing value."


@dataclass(frozen=True)
class Response(ABC):
    """What z and the part after the bar mean."""

    z_name: str
    labels: Mapping[str, str]  # what the user calls each argument, the main one first
    transform: str | None
    zero_se: str | None

    def __post_init__(self) -> None:
        check_choice("zero_se", self.zero_se, (None, "exact", "missing"))

    @property
    def error_name(self) -> str:
        """The standard error's label, or the sample size's."""
        return next(iter(self.labels.values()))

    @abstractmethod
    def observe(self, z: Array, given: Mapping[str, Array], index: pd.Index) -> Observations:
        """Check z and each argument's values, and put them on the scale that is fitted."""

    def check(self, observed: Observations, rows: slice | Indices, index: pd.Index) -> None:
        """Check the fitted rows as a whole."""
        check_spread(observed.z[rows], observed.variance[rows], index, self.z_name, self.error_name)

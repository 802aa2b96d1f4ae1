"""What every way of giving the errors must provide."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ebformula.errors import check_choice, warn
from ebformula.inputs.messages import rows_of
from ebformula.inputs.plausibility import check_spread
from ebformula.layout import Observations
from ebformula.numerics.arrays import Array, Indices

MISSING_CODES = "Correct it, or set it to NaN if it is a code for a missing value."

NO_STANDARD_ERROR = (
    "If such a value is known exactly, as a controlled census estimate is, set its standard error "
    'to 0 and pass zero_se="exact". If its sample was too small to give one, leave that NaN and '
    "give the sample sizes: estimated(se, n)."
)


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

    def warn_if_unused(self, z: Array, error: Array, index: pd.Index, advice: str) -> None:
        """Warn of rows that lose their z because what follows the bar is missing."""
        if (lacking := np.isnan(error)).any() and (unused := lacking & np.isfinite(z)).any():
            warn(
                f"{self.z_name!r} is given but {self.error_name!r} is missing in "
                f'{rows_of(index, unused)}. Those rows have status "not sampled": the prior mean '
                f"replaces their value. {advice} To have them predicted, set "
                f"{self.z_name!r} to NaN too."
            )

    def check(self, observed: Observations, rows: slice | Indices, index: pd.Index) -> None:
        """Check the fitted rows as a whole."""
        check_spread(observed.z[rows], observed.variance[rows], index, self.z_name, self.error_name)

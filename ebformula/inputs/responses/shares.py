"""Proportions, fitted on the arcsine scale."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ebformula.error_models.base import ErrorModel
from ebformula.errors import InputError
from ebformula.inputs.messages import refuse
from ebformula.inputs.plausibility import check_events
from ebformula.inputs.responses.base import MISSING_CODES, Response
from ebformula.layout import Observations
from ebformula.numerics.arrays import Array, Indices
from ebformula.transforms import Arcsine

_COUNTS = "trials(n) takes counts out of n; for a proportion, write share ~ ... | neff(n)."
_SHARES = "neff(n) takes proportions: divide percentages by 100, and use trials(n) for counts."


@dataclass(frozen=True)
class Proportions(Response):
    """`hits ~ x | trials(n)` and `share ~ x | neff(n)`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.transform:
            raise InputError("A sample size has its own transform, the arcsine. Drop transform=.")

    def check(self, observed: Observations, rows: slice | Indices, index: pd.Index) -> None:
        """Events must not be too rare."""
        check_events(observed.direct[rows], 0.25 / observed.variance[rows], self.z_name)
        super().check(observed, rows, index)

    def observe(self, z: Array, given: Mapping[str, Array], index: pd.Index) -> Observations:
        """Brown's (2008) transform for counts, and the plain arcsine for shares; σ² = 1/4n."""
        value, counts, (size,) = z, "trials" in given, given.values()
        refuse(size < 0, index, f"The sample size {self.error_name!r} is negative", MISSING_CODES)
        refuse(
            np.isinf(size), index, f"The sample size {self.error_name!r} is infinite", MISSING_CODES
        )
        limit, remedy = (repr(self.error_name), _COUNTS) if counts else ("1", _SHARES)
        outside = (value < 0) | (value > (size if counts else 1))
        refuse(outside, index, f"{self.z_name!r} is not between 0 and {limit}", remedy)
        size = np.where((size > 0) & ~np.isnan(value), size, np.nan)
        if counts and np.nanmax(value, initial=0) <= 1:
            refuse(value % 1 > 0, index, f"{self.z_name!r} is not a whole number", _COUNTS)
        share = value / size if counts else value + 0 * size
        inside = (share * size + 0.25) / (size + 0.5)
        z = Arcsine().forward(inside if counts else share)
        se, variance = np.sqrt(inside * (1 - inside) / size), 0.25 / size
        return Observations(share, se, z, variance, Arcsine(), ErrorModel(variance, checked=False))

"""Shares on the arcsine scale, where the variance is 1/4n whatever the share."""

from dataclasses import dataclass

import numpy as np

from ebformula.error_models.base import ErrorModel
from ebformula.numerics.arrays import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class ArcsineErrors(ErrorModel):
    """`trials(n)` and `neff(n)` under ``transform="arcsine"``."""

    size: Array
    checked: bool = False

    @property
    def sample_size(self) -> Array:
        """n, which is 0 where the unit was not sampled."""
        return np.nan_to_num(self.size)

    def explain(self) -> str:
        """For a paper."""
        return "The arcsine of each share's root was taken as normal, with variance 1/4n."

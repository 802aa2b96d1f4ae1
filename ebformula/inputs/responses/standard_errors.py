"""Estimates with standard errors, fitted as they are or under a transform."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ebformula.error_models.base import ErrorModel
from ebformula.errors import check_choice
from ebformula.inputs.messages import refuse
from ebformula.inputs.plausibility import is_counting_formula
from ebformula.inputs.responses.base import MISSING_CODES, Response
from ebformula.layout import Observations
from ebformula.numerics.arrays import Array
from ebformula.transforms import DELTA_TRANSFORMS

_RANGE = 1e30
_ZERO_SE = (
    'If those values are known exactly, as in a census, pass zero_se="exact". If the zero means '
    'that no error could be estimated, as from a sample of one, pass zero_se="missing".'
)
_OUTSIDE = (
    "For proportions, trials(n) or neff(n) after the bar take 0 and 1; otherwise set those rows to "
    "NaN to predict them."
)


@dataclass(frozen=True)
class StandardErrors(Response):
    """`| se`."""

    se_uses_z: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("transform", self.transform, (None, *DELTA_TRANSFORMS))

    def observe(self, z: Array, given: Mapping[str, Array], index: pd.Index) -> Observations:
        """A row is sampled if it has a finite z and standard error."""
        error = given["se"]
        refuse(
            error < 0, index, f"The standard error {self.error_name!r} is negative", MISSING_CODES
        )
        refuse(np.isinf(z) & (error < np.inf), index, f"{self.z_name!r} is infinite", MISSING_CODES)
        sampled = np.isfinite(z) & np.isfinite(error)
        zero = sampled & (error == 0)
        if self.zero_se is None:
            refuse(zero, index, f"The standard error {self.error_name!r} is zero", _ZERO_SE)
        elif self.zero_se == "missing":
            sampled &= ~zero
        fitted, se = np.where(sampled, z, np.nan), np.where(sampled, error, np.nan)
        transform = DELTA_TRANSFORMS.get(self.transform or "")
        if transform is not None:
            low, high = transform.bounds
            domain = f"The {transform.name} transform needs {low:g} < z < {high:g}"
            problem = f"{domain}, but {self.z_name!r} is outside that range"
            refuse(transform.outside(fitted), index, problem, _OUTSIDE)
            fitted, se = transform.forward(fitted), se * transform.slope(fitted)
        extreme = (se > _RANGE) | ((se > 0) & (se < 1 / _RANGE)) | (np.abs(fitted) > _RANGE)
        refuse(
            extreme,
            index,
            f"{self.z_name!r} or {self.error_name!r} is beyond 1e±30",
            "Change the units.",
        )
        from_z = self.se_uses_z or transform is not None or is_counting_formula(z, error)
        errors = ErrorModel(predictor=None if from_z else se**2)
        return Observations(z.copy(), error.copy(), fitted, se**2, transform, errors)

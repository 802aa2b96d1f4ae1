"""Estimates with standard errors, fitted as they are or under a transform."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ebformula.error_models.base import ErrorModel
from ebformula.errors import check_choice
from ebformula.inputs.messages import refuse
from ebformula.inputs.plausibility import without_rounding
from ebformula.inputs.responses.base import MISSING_CODES, NO_STANDARD_ERROR, Response
from ebformula.layout import Observations
from ebformula.numerics.arrays import Array, Mask
from ebformula.transforms import DELTA_TRANSFORMS, Transform

_RANGE = 1e30
_ZERO_SE = (
    'If those values are known exactly, as in a census, pass zero_se="exact". If the zero comes '
    "from a sample of one, or one with no spread, give the sample sizes: estimated(se, n). For "
    'counts write trials(n) or exposure(E). To predict those rows, pass zero_se="missing".'
)
_NEGATIVE_SE = f"{MISSING_CODES} {NO_STANDARD_ERROR}"
_OUTSIDE = (
    "For proportions, trials(n) or neff(n) after the bar take 0 and 1; otherwise set those rows to "
    "NaN to predict them."
)


@dataclass(frozen=True)
class StandardErrors(Response):
    """`| se`, and `| known(se)`."""

    known: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("transform", self.transform, (None, *DELTA_TRANSFORMS))

    def observe(self, z: Array, given: Mapping[str, Array], index: pd.Index) -> Observations:
        """A row is sampled if it has a finite z and standard error."""
        z, se = z.copy(), self.clean(z, given["se"], index)
        sampled = np.isfinite(z) & np.isfinite(se)
        zero = sampled & (se == 0)
        if self.zero_se is None:
            refuse(zero, index, f"The standard error {self.error_name!r} is zero", _ZERO_SE)
        elif self.zero_se == "missing":
            sampled &= ~zero
        fitted, fitted_se, transform = self.on_fitted_scale(z, se, sampled, index)
        self.warn_if_unused(z, se, index, NO_STANDARD_ERROR)
        errors = ErrorModel(se**2 if self.known else None)
        return Observations(z, se, fitted, fitted_se**2, transform, errors)

    def clean(self, z: Array, se: Array, index: pd.Index) -> Array:
        """A copy of the standard errors, in which those that are zero up to rounding are zero."""
        problem = f"The standard error {self.error_name!r} is negative"
        refuse(se < 0, index, problem, _NEGATIVE_SE)
        refuse(np.isinf(z) & (se < np.inf), index, f"{self.z_name!r} is infinite", MISSING_CODES)
        return without_rounding(se, z)

    def on_fitted_scale(
        self, z: Array, se: Array, sampled: Mask, index: pd.Index
    ) -> tuple[Array, Array, Transform | None]:
        """z and its delta-method standard error under any transform; NaN where not sampled."""
        fitted, se = (x if sampled.all() else np.where(sampled, x, np.nan) for x in (z, se))
        transform = DELTA_TRANSFORMS.get(self.transform or "")
        if transform is not None:
            low, high = transform.bounds
            domain = f"The {transform.name} transform needs {low:g} < z < {high:g}"
            problem = f"{domain}, but {self.z_name!r} is outside that range"
            refuse(transform.outside(fitted), index, problem, _OUTSIDE)
            fitted, se = transform.forward(fitted), se * transform.slope(fitted)
        extreme = (se > _RANGE) | ((se > 0) & (se < 1 / _RANGE)) | (fitted > _RANGE)
        extreme |= fitted < -_RANGE
        problem = f"{self.z_name!r} or {self.error_name!r} is beyond 1e±30"
        refuse(extreme, index, problem, "Change the units.")
        return fitted, se, transform

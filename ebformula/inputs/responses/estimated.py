"""Estimates whose standard errors come from the same few observations."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ebformula.error_models.estimated import EstimatedErrors
from ebformula.errors import InputError
from ebformula.inputs.messages import refuse
from ebformula.inputs.responses.base import MISSING_CODES
from ebformula.inputs.responses.standard_errors import StandardErrors
from ebformula.layout import Observations
from ebformula.numerics.arrays import Array, Indices, Mask

_EXACT_DF = 1e7  # stands for any more, infinity included
_LARGEST_SIZE = 1e15


def has_own_se(size: Array) -> Mask:
    """One draw gives no standard error, so whatever stands in its place is ignored."""
    return size > 1


@dataclass(frozen=True)
class EstimatedStandardErrors(StandardErrors):
    """`| estimated(se, n, df=d)`."""

    def observe(self, z: Array, given: Mapping[str, Array], index: pd.Index) -> Observations:
        """A row is sampled if it has a z and a positive n, with or without a standard error."""
        z, size, name = z.copy(), given["n"], self.labels["n"]
        bad = (size < 0) | (size > _LARGEST_SIZE)
        refuse(bad, index, f"The sample size {name!r} is negative or infinite", MISSING_CODES)
        se = self.clean(z, np.where(has_own_se(size), given["se"], np.nan), index)
        remedy = f"Fill it in, or set {self.z_name!r} to NaN if the unit was not sampled."
        refuse(np.isnan(size) & ~np.isnan(z), index, f"The sample size {name!r} is missing", remedy)
        refuse(np.isinf(z) & (size > 0), index, f"{self.z_name!r} is infinite", MISSING_CODES)
        sampled = np.isfinite(z) & (size > 0) & ~np.isinf(se)
        if self.zero_se == "missing":
            sampled &= se != 0
        fitted, fitted_se, transform = self.on_fitted_scale(z, se, sampled, index)
        df = self._freedom(given.get("df", size - 1), ~np.isnan(fitted_se), index)
        size = np.where(sampled, size, np.nan)
        y = np.where(df > 0, size * fitted_se**2, 0)
        # Until the variances are pooled, a unit with none of its own borrows their mean.
        variance = np.where(y > 0, y, y[y > 0].mean() if y.any() else 1) / size
        if self.zero_se == "exact":
            variance[fitted_se == 0] = 0
        errors = EstimatedErrors(1 / size, y=y, df=df, size=size)
        return Observations(z, given["se"].copy(), fitted, variance, transform, errors)

    def _freedom(self, df: Array, has_se: Mask, index: pd.Index) -> Array:
        problem = f"The degrees of freedom {self.labels.get('df')!r} are missing or negative"
        refuse(has_se & ~(df >= 0), index, problem, "Use 0 where no variance could be estimated.")
        return np.where(has_se, np.minimum(df, _EXACT_DF), 0)

    def check(self, observed: Observations, rows: slice | Indices, index: pd.Index) -> None:
        """Some unit must say how large the variances are."""
        errors = observed.errors
        assert isinstance(errors, EstimatedErrors)
        if not errors.y[rows].any():
            raise InputError(
                f"No fitted row has both {self.labels['n']!r} above 1 and a positive "
                f"{self.error_name!r}, so the sampling variance cannot be estimated. If the "
                "standard errors come from elsewhere, write known(se)."
            )
        super().check(observed, rows, index)

"""The table that a statistical office publishes."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.inference.estimates import Estimates
from ebformula.numerics.arrays import Array

LIMITS = {"reliable": 0.2, "use with caution": 0.3}
_BEYOND, _NONE = "unreliable", "no estimate"


def variation(estimates: Estimates) -> dict[str, Array]:
    """Each row's coefficient of variation, ``direct`` and ``estimate``. At zero it is infinite."""
    direct, used = estimates.unshrunk[0], estimates.unshrunk[1].copy()
    if estimates.layout.observations.errors.revises_variances:
        # A variance from two or three draws can be nearly zero by luck, so the pooled one counts.
        used = estimates.reported_variance(direct, estimates.sampling_variance)
    used[estimates.layout.observations.is_certain] = 0
    pairs = {"direct": (direct, used), "estimate": (estimates.estimate, estimates.mse)}
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            name: np.where(variance == 0, 0, np.sqrt(variance) / np.abs(values))
            for name, (values, variance) in pairs.items()
        }


def gains(estimates: Estimates) -> Array:
    """One less the MSE over the direct estimate's variance; NaN if there is no such estimate.

    That variance is taken at the estimate, since a rate's own moves with its noise.
    """
    observed, variance = estimates.layout.observations, estimates.sampling_variance
    if (counts := observed.errors.counts) is not None:
        size = np.where(counts.size > 0, counts.size, np.nan)
        variance = counts.family.variance(estimates.estimate) * (1 - counts.seen) / size
    elif observed.transform is not None:
        variance = estimates.reported_variance(estimates.estimate, variance)
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = np.where(variance == 0, 0, 1 - estimates.mse / variance)
    gain[estimates.layout.unshrunk_rows()] = 0
    return gain


def flags(cv: Array, limits: Mapping[str, float]) -> pd.Categorical:
    """The first label whose limit each coefficient of variation is within."""
    ends = list(limits.values()) if isinstance(limits, Mapping) else []
    numbers = all(isinstance(end, int | float | np.number) for end in ends)
    if not (ends and numbers and all(low < high for low, high in pairwise([0, *ends]))):
        raise InputError(f"limits must map labels to rising CVs, as {LIMITS} does; got {limits!r}.")
    labels = np.array([*limits, _BEYOND, _NONE], dtype=object)
    codes = np.where(np.isnan(cv), len(ends) + 1, np.searchsorted(ends, cv))
    return pd.Categorical(labels[codes], list(dict.fromkeys(labels)), ordered=True)

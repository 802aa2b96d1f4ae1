"""Reading the weights, groups and targets of `benchmark` and `aggregate`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.inference.benchmark import Regions
from ebformula.inputs.frame import Frame
from ebformula.inputs.messages import listing, refuse
from ebformula.numerics.arrays import Array


def read_regions(
    frame: Frame, estimate: Array, weights: Any, by: Any, total: bool
) -> tuple[Regions, pd.Index]:
    """The regions and their labels. Without `by` there is one."""
    values = np.ones(len(frame)) if weights is None else frame.weights(weights, "weights")
    remedy = "Supply its covariates, or give it a weight of 0 to leave it out."
    refuse(np.isnan(estimate) & (values > 0), frame.index, "There is no estimate", remedy)
    codes, labels = np.zeros(len(frame), dtype=int), pd.Index(["all"])
    if by is not None:
        codes, labels = frame.labels(by, "by", slice(None))
        labels = labels.rename(by if isinstance(by, str) else getattr(by, "name", None))
    empty = np.bincount(codes, values) == 0
    if empty.any():
        raise InputError(
            f"The weights are all zero in {listing(labels[empty])}. Some must be positive."
        )
    return Regions.of(codes, values, total), labels


def read_targets(target: Any, labels: pd.Index) -> Array:
    """One target for each region."""
    if isinstance(target, Mapping | pd.Series):
        given = dict(target.items())
        if len(given) < len(target):
            raise InputError("target has repeated labels. Give one figure for each value of by.")
        if absent := [label for label in labels if label not in given]:
            raise InputError(
                f"target has no figure for {listing(absent)}. Give one for each value of by."
            )
        if extra := [label for label in given if label not in labels]:
            raise InputError(f"target has a figure for {listing(extra)}, which no row belongs to.")
        values = [given[label] for label in labels]
    elif len(labels) == 1 and np.ndim(target) == 0:
        values = [target]
    else:
        raise InputError(
            "target must be one number or, with by=, a dict or Series with one for each group."
        )
    targets = pd.to_numeric(pd.Series(values), errors="coerce").to_numpy(
        dtype=float, na_value=np.nan
    )
    if not np.isfinite(targets).all():
        raise InputError(
            f"target must be a finite number for {listing(labels[~np.isfinite(targets)])}."
        )
    return targets

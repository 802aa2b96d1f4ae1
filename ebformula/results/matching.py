"""Which of the model's units each row of another table belongs to."""

from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.inputs.frame import Frame
from ebformula.inputs.labels import locate
from ebformula.inputs.messages import listing
from ebformula.numerics.arrays import Indices


def match_units(model: Frame, data: Frame, unit: Any) -> Indices:
    """Each row's place among the model's, or −1. Row numbers are never taken for labels."""
    if unit is None and data.index.equals(model.index):
        if data is not model and _is_numbered(data.index):
            _check_order(model, data)
        return np.arange(len(data))
    if unit is None and _is_numbered(data.index):
        raise InputError(
            f"The data have {len(data):,} numbered rows, and the model {len(model):,} labelled "
            f"{listing(model.index, 3)}. Name the column that identifies the units, as unit=."
        )
    labels = data.index if unit is None else pd.Index(data.per_row(unit, "unit"))
    known = (
        pd.Index(model.raw(unit)) if isinstance(unit, str) and unit in model.names else model.index
    )
    if unit is not None and known is model.index and _is_numbered(known):
        raise InputError(
            "The model's rows are only numbered, so unit= cannot be matched to them. Give the "
            "model's data that column too, or make it their index."
        )
    places = locate(known, labels, "the model's rows")
    # A few units may have no estimate. An index of pupils, read as one of teachers, lacks many.
    if np.mean(places < 0) > (0.5 if unit is not None else 0):
        raise InputError(
            f"The data's {'index' if unit is None else 'unit'} has "
            f"{listing(labels[places < 0].unique(), 3)}, but the model's units are "
            f"{listing(known, 3)}. Name the column that identifies them, as unit=."
        )
    return places


def _is_numbered(index: pd.Index) -> bool:
    return index.name is None and index.equals(pd.RangeIndex(len(index)))


def _check_order(model: Frame, data: Frame) -> None:
    """Refuse to go by position where a column shows that the rows were reordered."""
    for name in (name for name in data.names if name in model.names):
        try:
            ours, theirs = (pd.util.hash_array(np.asarray(x[name].values)) for x in (model, data))
        except InputError:
            continue  # a column that no formula could use
        if (ours != theirs).any() and np.array_equal(np.sort(ours), np.sort(theirs)):
            raise InputError(
                f"The data's {name!r} is in another order than the model's, so their rows do not "
                "correspond. Name the column that identifies the units, as unit=."
            )

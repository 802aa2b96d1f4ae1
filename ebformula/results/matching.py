"""Which of the model's units each row of another table belongs to."""

from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.inputs.frame import Frame
from ebformula.inputs.labels import locate
from ebformula.inputs.messages import listing
from ebformula.numerics.arrays import Indices

_REMEDY = "Name the column that identifies the units, as unit=."


def match_units(model: Frame, data: Frame, unit: Any) -> Indices:
    """Each row's place among the model's, or −1."""
    if unit is None:
        places = _by_index(model.index, data.index)
        if data is not model:
            _check_order(model, data, places)
        return places
    labels, known = pd.Index(data.per_row(unit, "unit")), model.index
    if isinstance(unit, str) and unit in model.names:
        known = pd.Index(model.raw(unit))
    elif _is_numbered(known):
        raise InputError(
            "The model's rows are only numbered, so unit= cannot be matched to them. Give the "
            "model's data that column too, or make it their index."
        )
    places = locate(known, labels, "the model's rows")
    if np.mean(places < 0) > 0.5:
        raise _unknown("unit", labels[places < 0], known)
    return places


def _by_index(known: pd.Index, labels: pd.Index) -> Indices:
    if labels.equals(known):
        return np.arange(len(known))
    if _is_numbered(labels):
        raise InputError(
            f"The data have {len(labels):,} numbered rows, and the model {len(known):,} labelled "
            f"{listing(known, 3)}. {_REMEDY}"
        )
    # An index of pupils, read as one of teachers, would match in part.
    if ((places := locate(known, labels, "the model's rows")) < 0).any():
        raise _unknown("index", labels[places < 0], known)
    return places


def _unknown(what: str, labels: pd.Index, known: pd.Index) -> InputError:
    return InputError(
        f"The data's {what} has {listing(labels.unique(), 3)}, but the model's units are "
        f"{listing(known, 3)}. {_REMEDY}"
    )


def _is_numbered(index: pd.Index) -> bool:
    return index.name is None and index.equals(pd.RangeIndex(len(index)))


def _check_order(model: Frame, data: Frame, places: Indices) -> None:
    """Refuse where a column has the model's own values, but in other rows."""
    for name in (name for name in data.names if name in model.names):
        try:
            ours, theirs = (pd.util.hash_array(np.asarray(x[name].values)) for x in (model, data))
        except InputError:
            continue  # a column that no formula could use
        if (ours[places] == theirs).all():
            continue
        spare = pd.Series(ours).value_counts().sub(pd.Series(theirs).value_counts(), fill_value=0)
        if spare.min() >= 0 and not data[name].missing()[ours[places] != theirs].all():
            raise InputError(
                f"The data's {name!r} is in another order than the model's, so their rows do not "
                f"correspond. {_REMEDY}"
            )

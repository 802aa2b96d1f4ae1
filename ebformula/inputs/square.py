"""Square frames, such as W and V, whose rows and columns stand for the same things."""

from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.inputs.columns import as_numbers, normalise
from ebformula.inputs.foreign import stored_index
from ebformula.inputs.frame import Frame
from ebformula.inputs.labels import as_labels, places_among
from ebformula.numerics.arrays import Array, Indices


def in_pandas(table: Any) -> tuple[pd.DataFrame, bool]:
    """Any table in pandas, and whether its rows have labels, as a polars frame's do not.

    A first column that repeats the header becomes the index.
    """
    has_index = isinstance(table, pd.DataFrame)
    if not has_index:
        frame = Frame(table)
        has_index = stored_index(table)[0] is not None or not isinstance(frame.index, pd.RangeIndex)
        table = pd.DataFrame({x: frame.raw(x).array for x in frame.variables}, frame.index)
    if table.shape[1] == len(table) + 1:
        labelled = table.iloc[:, 1:].set_axis(pd.Index(table.iloc[:, 0]))
        if column_order(labelled) is not None:
            return labelled, True
    return table, has_index


def axis_labels(axis: pd.Index) -> pd.Index:
    """An axis in the form that `as_labels` gives."""
    return axis if axis.nlevels > 1 else as_labels(axis.to_series())


def column_order(table: pd.DataFrame) -> Indices | None:
    """The column of each row, or None unless rows and columns have the same labels."""
    rows, columns = map(axis_labels, table.axes)
    if rows.equals(columns):
        return np.arange(len(rows))
    if len(rows) != len(columns) or not (rows.is_unique and columns.is_unique):
        return None
    order = places_among(rows, columns)
    return order if (order >= 0).all() else None


def square_values(table: pd.DataFrame, name: str) -> Array:
    """The entries as floats, whatever their dtypes."""
    if all(dtype.kind in "biuf" for dtype in table.dtypes):
        return table.to_numpy(float, na_value=np.nan)
    try:
        return np.column_stack(
            [as_numbers(normalise(x), str(label), table.index) for label, x in table.items()]
        )
    except InputError as error:
        raise InputError(f"{name} must hold numbers. Its column {error}") from error

"""Tables and columns from polars and pyarrow, as pandas would have held them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError

EXACT_INTEGERS = 2**53  # beyond it, floats cannot tell neighbouring whole numbers apart


def as_foreign(data: Any) -> Any:
    """The table in narwhals' interface."""
    import narwhals

    try:
        return narwhals.from_native(data, eager_only=True)
    except TypeError as error:
        raise InputError(
            "The data must be a pandas or polars DataFrame, a pyarrow Table or a dict of columns; "
            f"got {type(data).__name__}. Read a file with pandas first, and collect() a lazy frame."
        ) from error


def stored_index(data: Any) -> tuple[pd.Index | None, list[str]]:
    """The index of the pandas frame that an Arrow table came from, and the columns that hold it."""
    metadata = getattr(getattr(data, "schema", None), "pandas_metadata", None)
    if not (metadata and metadata["index_columns"]):
        return None, []
    names = [name for name in data.column_names if name in metadata["index_columns"]]
    return data.select(names).to_pandas().index, names


def is_foreign_column(values: Any) -> bool:
    """Whether it is a polars Series or an Arrow array."""
    return hasattr(values, "null_count") and not hasattr(values, "columns")


def foreign_column(values: Any, name: str | None = None) -> pd.Series:
    """Such a column, with its whole numbers exact and any order of its levels kept."""
    if hasattr(values, "to_pylist"):
        series = unrounded(values.to_pandas(), values.to_pylist)
        if isinstance(series.dtype, pd.CategoricalDtype) and not series.cat.ordered:
            # The order of such a dictionary is an accident of its encoding.
            series = series.cat.reorder_categories(series.cat.categories.sort_values())
        return series.rename(name)
    import narwhals

    column = narwhals.from_native(values, series_only=True)
    if column.dtype == narwhals.Enum:
        return pd.Series(pd.Categorical(column.to_list(), column.dtype.categories), name=name)
    if column.dtype == narwhals.Categorical:
        return pd.Series(pd.Categorical(column.to_list()), name=name)
    if column.dtype in (narwhals.Int128, narwhals.UInt128, narwhals.Unknown):
        return pd.Series(column.to_list(), dtype=object, name=name)  # numpy has no such type
    return unrounded(pd.Series(column.to_numpy(), name=name), column.to_list)


def unrounded(series: pd.Series, source: Callable[[], Sequence[Any]]) -> pd.Series:
    """The series, or its source's own values if a null turned long whole numbers into floats."""
    if series.dtype != float or not (np.abs(series.to_numpy()) >= EXACT_INTEGERS).any():
        return series
    return pd.Series(source(), series.index, dtype=object, name=series.name)

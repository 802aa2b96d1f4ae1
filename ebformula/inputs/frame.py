"""The door for data: any table becomes labelled rows and columns of floats or categories."""

import difflib
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.inputs.columns import Column, as_numbers, normalise
from ebformula.inputs.messages import listing, refuse, rows_of
from ebformula.numerics.arrays import Array, Indices


class Frame:
    """A table read by position. Columns are converted on first use; the source never changes."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, Mapping) or (isinstance(data, np.ndarray) and data.dtype.names):
            data = _from_columns(data)
        if isinstance(data, pd.DataFrame):
            self._source, self.index, names = data.copy(deep=False), data.index, data.columns
        else:
            table = _foreign(data)
            self._source, self.index, names = data, pd.RangeIndex(len(table)), table.columns
        self._keys = list(names)
        self.names = [str(name) for name in self._keys]
        self._converted: dict[str, Column] = {}

    def __len__(self) -> int:
        return len(self.index)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_converted": {}}

    def __getitem__(self, name: str) -> Column:
        if name not in self._converted:
            self._converted[name] = normalise(self.raw(name))
        return self._converted[name]

    def raw(self, name: str) -> pd.Series:
        """A column as the user gave it."""
        if name not in self.names:
            raise self.missing(name)
        if self.names.count(name) > 1:
            raise InputError(f"The data has several columns named {name!r}. Rename or drop one.")
        key = self._keys[self.names.index(name)]
        if isinstance(self._source, pd.DataFrame):
            return self._source[key]
        return _from_foreign(_foreign(self._source).get_column(key))

    def with_column(self, name: str, values: Array) -> "Frame":
        """The same table with one more column of numbers, in place of any of that name."""
        other = copy(self)
        other._converted = self._converted | {name: Column(values)}
        other.names = self.names + [name] * (name not in self.names)
        return other

    def near_miss(self, name: str) -> str | None:
        """A column whose name differs only in case, spaces or punctuation."""
        return next((own for own in self.names if own != name and _bare(own) == _bare(name)), None)

    def missing(self, name: str, advice: str = "") -> InputError:
        """The error for a column that is not there, with the likeliest cause."""
        close = [self.near_miss(name), *difflib.get_close_matches(name, self.names, 1)]
        joined = [own for own in self.names if name in own.replace(";", "\t").split("\t")]
        close += [own for own in self.names if not own.isidentifier() and name in own]
        if name in self.index.names:
            hint = "It is the index: call data.reset_index() first."
        elif joined:
            hint = (
                f"The column {joined[0]!r} holds several names: read the file with the right sep=."
            )
        elif match := next(filter(None, close), None):
            quoting = (
                "" if match.isidentifier() else f" Write it in backticks, `{match}`, or rename it."
            )
            hint = f"Did you mean {match!r}?{quoting}"
        else:
            hint = f"Its columns are {listing(self.names, 8)}."
            if any(own.startswith("Unnamed: ") for own in self.names) or len(self.names) == 1:
                hint += " If the header is not the file's first line, read it with skiprows=."
        return InputError(f"The data has no column {name!r}. {hint} {advice}".strip())

    def per_row(self, values: Any, argument: str) -> pd.Series:
        """An argument that is a column's name, or a value for each row."""
        if isinstance(values, str):
            return self.raw(values)
        if isinstance(values, pd.Series):
            check_index(self.index, values.index, "the data", argument)
            return values
        series = as_series(values, argument)
        if len(series) != len(self):
            raise InputError(
                f"{argument} has {len(series):,} values for {len(self):,} rows of data."
            )
        return series

    def numbers(self, values: Any, argument: str) -> Array:
        """Such an argument, as floats."""
        return as_numbers(normalise(self.per_row(values, argument)), argument, self.index)

    def weights(self, values: Any, argument: str, rows: slice | Indices = slice(None)) -> Array:
        """Such an argument in these rows, where it must be finite and not negative."""
        weights = self.numbers(values, argument)[rows]
        problem = f"{argument} is missing, negative or infinite"
        bad = ~(np.isfinite(weights) & (weights >= 0))
        refuse(bad, self.index[rows], problem, "Use 0 to leave a row out.")
        return weights

    def labels(self, values: Any, argument: str, rows: slice | Indices) -> tuple[Indices, pd.Index]:
        """Such an argument's codes in these rows, and its distinct values."""
        codes, levels = pd.factorize(self.per_row(values, argument).iloc[rows], sort=True)
        if (codes < 0).any():
            raise InputError(
                f"{argument} is missing in {rows_of(self.index[rows], codes < 0)}. "
                "Give every row a label."
            )
        return codes, levels


def as_series(values: Any, argument: str) -> pd.Series:
    """A one-dimensional argument as a Series."""
    if isinstance(values, pd.Series):
        return values
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        return values.iloc[:, 0]
    if not isinstance(
        values, list | tuple | pd.Index | np.ndarray | pd.api.extensions.ExtensionArray
    ):
        values = np.asarray(values)
    if isinstance(values, np.ndarray):
        values = values[:, 0] if values.shape[1:] == (1,) else values
        if values.ndim != 1:
            raise InputError(
                f"{argument} must have one value for each row; got shape {values.shape}."
            )
    return pd.Series(values, copy=False)


def check_index(index: pd.Index, other: pd.Index, name: str, other_name: str) -> None:
    """Refuse pandas objects for which matching by label and by position would differ."""
    if not index.equals(other):
        raise InputError(
            f"{name} and {other_name} have different indexes, so their rows may not correspond. "
            f"Align them with .reindex(), or pass {other_name} as .to_numpy() to match by position."
        )


def shared_index(arguments: Iterable[tuple[str, Any]]) -> pd.Index | None:
    """The one index of those arguments that are pandas objects."""
    labelled = [(name, x.index) for name, x in arguments if isinstance(x, pd.Series | pd.DataFrame)]
    for name, index in labelled[1:]:
        check_index(labelled[0][1], index, labelled[0][0], name)
    return labelled[0][1] if labelled else None


def _bare(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _from_columns(data: Any) -> pd.DataFrame:
    if isinstance(data, Mapping):
        shared_index((f"column {name!r}", values) for name, values in data.items())
        data = dict(data)
        if not any(np.ndim(values) for values in data.values()):
            data = {name: [value] for name, value in data.items()}
    try:
        return pd.DataFrame(data)
    except (TypeError, ValueError) as error:
        raise InputError(f"The columns of the data do not form a table: {error}.") from error


def _foreign(data: Any) -> Any:
    import narwhals

    try:
        return narwhals.from_native(data, eager_only=True)
    except TypeError as error:
        raise InputError(
            "The data must be a pandas or polars DataFrame, a pyarrow Table or a dict of columns; "
            f"got {type(data).__name__}. Read a file with pandas first, and collect() a lazy frame."
        ) from error


def _from_foreign(column: Any) -> pd.Series:
    import narwhals

    if column.dtype == narwhals.Enum:
        return pd.Series(pd.Categorical(column.to_list(), categories=column.dtype.categories))
    if column.dtype == narwhals.Categorical:
        return pd.Series(pd.Categorical(column.to_list()))
    return pd.Series(column.to_numpy(), name=column.name)

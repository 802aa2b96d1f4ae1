"""The door for data: any table becomes labelled rows and columns of floats or categories."""

import difflib
import re
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.inputs.columns import Column, as_numbers, normalise
from ebformula.inputs.foreign import (
    as_foreign,
    foreign_column,
    is_foreign_column,
    stored_index,
    unrounded,
)
from ebformula.inputs.messages import listing, refuse, rows_of
from ebformula.inputs.missing_codes import Screen, Suspect
from ebformula.numerics.arrays import Array, Indices

_STORED_INDEX = re.compile(r"__index_level_\d+__")  # Arrow's name for an index that had none
_NO_WEIGHT = "Use a weight of 0 to leave a row out."


class Frame:
    """A table read by position. Columns are converted on first use; the source never changes.

    A pickle holds only the columns in `kept`, so that it carries no data that its model ignores.
    """

    def __init__(self, data: Any) -> None:
        if is_record(data):
            data = data.to_frame().T.infer_objects()
        elif isinstance(data, Mapping) or (isinstance(data, np.ndarray) and data.dtype.names):
            data = _from_columns(data)
        self._in_index: list[str] = []
        if isinstance(data, pd.DataFrame):
            self._source, self.index, names = data.copy(deep=False), data.index, data.columns
        else:
            table = as_foreign(data)
            index, self._in_index = stored_index(data)
            self._source, names = data, table.columns
            self.index = pd.RangeIndex(len(table)) if index is None else index
        self._keys = list(names)
        self.names = [str(name) for name in self._keys]
        self.kept: Iterable[str] = ()
        self._converted: dict[str, Column] = {}
        self._is_pruned = False

    def __len__(self) -> int:
        return len(self.index)

    def __getstate__(self) -> dict[str, Any]:
        columns = {name: self.raw(name).array for name in self.kept}
        pruned = Frame(pd.DataFrame(columns, self.index, copy=False))
        is_pruned = self._is_pruned or len(columns) < len(self.names)
        return pruned.__dict__ | {"kept": list(columns), "_is_pruned": is_pruned}

    def __copy__(self) -> "Frame":
        """With every column: left alone, a copy would go through `__getstate__` and lose some."""
        other = object.__new__(Frame)
        other.__dict__.update(self.__dict__)
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> "Frame":
        return self.__copy__()  # the data never changes, so it can be shared

    def __getitem__(self, name: str) -> Column:
        if name not in self._converted:
            self._converted[name] = normalise(self.raw(name))
        return self._converted[name]

    @property
    def variables(self) -> list[str]:
        """The names of the columns, but for those in which Arrow has stored an index."""
        return [x for x in self.names if not (x in self._in_index or _STORED_INDEX.fullmatch(x))]

    def raw(self, name: str) -> pd.Series:
        """A column as the user gave it."""
        if name not in self.names:
            raise self.missing(name)
        if self.names.count(name) > 1:
            raise InputError(f"The data has several columns named {name!r}. Rename or drop one.")
        key = self._keys[self.names.index(name)]
        if isinstance(self._source, pd.DataFrame):
            return self._source[key]
        series = foreign_column(as_foreign(self._source).get_column(key).to_native(), name)
        series.index = self.index
        return series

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
        if self._is_pruned:
            hint = (
                "A pickle keeps only the columns that its model uses, so pass the values "
                f"themselves, as in data[{name!r}]."
            )
        elif name in self.index.names:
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
        weights, index = self.numbers(values, argument)[rows], self.index[rows]
        name = values if isinstance(values, str) else argument
        with Screen.of([Suspect(name, weights, advice=_NO_WEIGHT)], index):
            bad = ~(np.isfinite(weights) & (weights >= 0))
            problem = f"{argument} is missing, negative or infinite"
            refuse(bad, index, problem, f"Correct {name!r}. {_NO_WEIGHT}")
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
    if is_foreign_column(values):
        return foreign_column(values)
    if isinstance(values, list | tuple):
        return unrounded(pd.Series(values), lambda: values)
    if not isinstance(values, pd.Index | np.ndarray | pd.api.extensions.ExtensionArray):
        values = np.asarray(values)
    if isinstance(values, np.ndarray):
        values = values[:, 0] if values.shape[1:] == (1,) else values
        if values.ndim != 1:
            raise InputError(
                f"{argument} must have one value for each row; got shape {values.shape}."
            )
    return pd.Series(values, copy=False)


def is_record(data: Any) -> bool:
    """Whether this is one row of a frame, as `frame.iloc[0]` gives it."""
    return isinstance(data, pd.Series) and data.index.inferred_type == "string"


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
        if not any(map(pd.api.types.is_list_like, data.values())):
            data = {name: [value] for name, value in data.items()}
        data = {name: _by_position(values, name) for name, values in data.items()}
    try:
        return pd.DataFrame(data)
    except (TypeError, ValueError) as error:
        raise InputError(f"The columns of the data do not form a table: {error}.") from error


def _by_position(values: Any, name: str) -> Any:
    """A dict's column, in a form from which pandas makes no floats of long whole numbers."""
    if not (isinstance(values, list | tuple) or is_foreign_column(values)):
        return values
    series = as_series(values, name)
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array

"""One column's dtype. Every column becomes floats, categories or text, whatever it came as."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from ebformula.errors import InputError
from ebformula.inputs.foreign import EXACT_INTEGERS, foreign_column
from ebformula.inputs.messages import listing, rows_of
from ebformula.numerics.arrays import Array, Indices, Mask

# Numbers as people and spreadsheets write them: "1,5", "12%", "$1 000", "(0.3)", "−2".
_NUMBER_LIKE = re.compile(r"[\s($€£<>+\-−–']*[.,]?\d[\d\s.,'’]*([eE][+\-]?\d+)?[\s%)$€£*\-]*")
_MOST_LEVELS = 0.8  # that read as numbers, in a column whose few labels fill most of its rows

HUGE = 1e100  # a covariate beyond this counts as infinite
REPAIR = (
    "Correct those values or set them to NaN; pandas.read_csv has decimal=, thousands= and "
    "na_values= for this."
)


@dataclass(frozen=True, eq=False)
class Column:
    """Values by position: a float array, a Categorical, or dates as they came."""

    values: Any
    is_text: bool = False  # a Categorical that the user did not ask for

    @property
    def is_numeric(self) -> bool:
        """Whether the values are floats."""
        return isinstance(self.values, np.ndarray)

    @property
    def is_factor(self) -> bool:
        """Whether the values are text or categories."""
        return isinstance(self.values, pd.Categorical)

    def missing(self) -> Mask:
        """Which values are missing."""
        return np.isnan(self.values) if self.is_numeric else np.asarray(pd.isna(self.values))

    def take(self, rows: slice | Indices) -> "Column":
        """Some of the rows."""
        return Column(self.values[rows], self.is_text)

    def quantities(self) -> Array | None:
        """The values as numbers, NaN where text does not parse; None unless they seem to be."""
        if self.is_numeric:
            return self.values
        return _parsed(self.values) if self.looks_numeric() else None

    def looks_numeric(self) -> bool:
        """Whether this is text of which half the rows, or nearly all the levels, are numbers."""
        if not self.is_factor:
            return False
        codes, levels = self.values.codes, self.values.categories
        like = np.array([bool(_NUMBER_LIKE.fullmatch(str(level))) for level in levels], dtype=bool)
        if not like.any():
            return False
        by_rows = 2 * like[codes[codes >= 0]].sum() >= max(np.sum(codes >= 0), 1)
        return bool(by_rows or like.sum() > _MOST_LEVELS * len(like))


def normalise(series: pd.Series) -> Column:
    """Floats for numbers of any type; categories for text, without outer spaces; blanks missing."""
    if isinstance(series.dtype, pd.ArrowDtype) and hasattr(series.dtype.pyarrow_dtype, "ordered"):
        series = _from_dictionary(series)
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _from_categories(series.array)
    if dtype.kind in "biuf":
        plain = isinstance(dtype, np.dtype)
        numbers = series.to_numpy(float) if plain else series.to_numpy(float, na_value=np.nan)
        return _from_ids(series) if dtype.kind in "iu" and _is_long(numbers) else Column(numbers)
    objects = series.to_numpy(dtype=object) if dtype.kind == "O" or dtype.kind == "U" else series
    if dtype.kind in "mM" or types.infer_dtype(objects).startswith(("date", "time", "period")):
        return Column(series.array)
    try:
        codes, distinct = pd.factorize(np.asarray(objects, dtype=object))
    except TypeError as error:
        raise _unreadable(series) from error
    if all(isinstance(value, Real | Decimal | np.bool_) for value in distinct):
        numbers = distinct.astype(float)
        if _is_long(numbers) and all(map(_is_exact_integer, distinct)):
            return _from_ids(series)
        return Column(np.append(numbers, np.nan)[codes])
    levels = pd.Categorical([_text(value) or None for value in distinct])
    if not len(levels.categories):
        return Column(np.full(len(series), np.nan))
    return Column(levels.take(codes, allow_fill=True), is_text=True)


def _text(value: Any) -> str:
    """A cell of a column of text. A spreadsheet's 1.0 is its "1"."""
    is_whole = isinstance(value, float) and value.is_integer()
    return unicodedata.normalize("NFC", str(int(value) if is_whole else value)).strip()


def _from_dictionary(series: pd.Series) -> pd.Series:
    """An Arrow dictionary as categories. Numbers with no order were only stored that way."""
    found = foreign_column(series.array.__arrow_array__(), series.name)
    is_numbers = not found.cat.ordered and found.cat.categories.dtype.kind in "iuf"
    return series.astype(object) if is_numbers else found


def _from_categories(values: pd.Categorical) -> Column:
    """Numbers of which only some have labels, as `read_stata` leaves them, count as text."""
    kinds = set() if values.categories.dtype != object else set(map(type, values.categories))
    return Column(values, is_text=str in kinds and any(issubclass(x, Real) for x in kinds))


def _is_long(numbers: Array) -> bool:
    low, high = np.fmin.reduce(numbers, initial=0), np.fmax.reduce(numbers, initial=0)
    return bool(max(-low, high) >= EXACT_INTEGERS)


def _is_exact_integer(value: Any) -> bool:
    is_decimal = isinstance(value, Decimal) and value.is_finite()
    return isinstance(value, Integral) or (is_decimal and value == int(value))


def _from_ids(series: pd.Series) -> Column:
    """Whole numbers so long that they must be labels: as floats, different ones would merge."""
    codes, distinct = pd.factorize(series, sort=True)
    levels = pd.Index([int(value) for value in distinct])
    return Column(pd.Categorical.from_codes(codes, levels), is_text=True)


def _unreadable(series: pd.Series) -> InputError:
    from pandas.io.stata import StataMissingValue

    if (stata := np.array([isinstance(x, StataMissingValue) for x in series])).any():
        return InputError(
            f"Column {series.name!r} holds Stata's missing values "
            f"({listing(dict.fromkeys(map(str, series[stata])))}) in "
            f"{rows_of(series.index, stata)}. Read the file with convert_missing=False, which "
            "makes them NaN."
        )
    return InputError(f"Column {series.name!r} holds containers; each cell must be one value.")


def as_numbers(column: Column, name: str, index: pd.Index, advice: str = REPAIR) -> Array:
    """The column as floats. Text must parse in every row."""
    if column.is_numeric:
        return column.values
    if not column.is_factor:
        raise dates_error(name)
    codes, levels = column.values.codes, column.values.categories
    numbers = _parsed(column.values)
    bad = np.isnan(numbers) & np.append(levels.astype(str).str.lower() != "nan", False)[codes]
    if bad.any():
        raise InputError(
            f"{name!r} must hold numbers, but has {listing(pd.unique(column.values[bad]))} in "
            f"{rows_of(index, bad)}. {advice}"
        )
    return numbers


def dates_error(name: str) -> InputError:
    """The error for dates where numbers or a factor are needed."""
    return InputError(
        f"{name!r} holds dates or times. Make a number of them first, such as .dt.year or the days "
        "since a start, or use C() for a level for each."
    )


def _parsed(text: pd.Categorical) -> Array:
    return np.array([*map(_parse, text.categories), np.nan])[text.codes]


def _parse(level: Any) -> float:
    try:
        return np.nan if "_" in str(level) else float(level)
    except (TypeError, ValueError):
        return np.nan

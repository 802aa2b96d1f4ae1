"""One column's dtype. Every column becomes floats, categories or text, whatever it came as."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from ebformula.errors import InputError
from ebformula.inputs.messages import listing, rows_of
from ebformula.numerics.arrays import Array, Indices, Mask

# Numbers as people and spreadsheets write them: "1,5", "12%", "$1 000", "(0.3)", "−2".
_NUMBER_LIKE = re.compile(r"[\s($€£<>+\-−–']*[.,]?\d[\d\s.,'’]*([eE][+\-]?\d+)?[\s%)$€£*\-]*")
_EXACT_INTEGERS = 2**53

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

    def looks_numeric(self) -> bool:
        """Whether this is text of which at least half reads as numbers."""
        if not self.is_factor:
            return False
        codes, levels = self.values.codes, self.values.categories
        like = np.array([bool(_NUMBER_LIKE.fullmatch(str(level))) for level in levels], dtype=bool)
        return bool(2 * like[codes[codes >= 0]].sum() >= max(np.sum(codes >= 0), 1))


def normalise(series: pd.Series) -> Column:
    """Floats for numbers of any type; categories for text, without outer spaces; blanks missing."""
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return Column(series.array)
    if dtype.kind in "iu" and series.notna().any() and series.abs().max() > _EXACT_INTEGERS:
        # Only codes are so large, and as floats different ones would merge.
        return Column(pd.Categorical(series), is_text=True)
    if dtype.kind in "biuf":
        if isinstance(dtype, np.dtype):
            return Column(series.to_numpy(dtype=float))
        return Column(series.to_numpy(dtype=float, na_value=np.nan))
    objects = series.to_numpy(dtype=object) if dtype.kind == "O" or dtype.kind == "U" else series
    kind = types.infer_dtype(objects)
    if dtype.kind in "mM" or kind.startswith(("date", "time", "period")):
        return Column(series.array)
    try:
        codes, distinct = pd.factorize(np.asarray(objects, dtype=object))
    except TypeError as error:
        raise InputError(
            f"Column {series.name!r} holds containers; each cell must be one value."
        ) from error
    if all(isinstance(value, Real | Decimal | np.bool_) for value in distinct):
        return Column(np.append(distinct.astype(float), np.nan)[codes])
    if "dictionary" in str(dtype):
        return Column(pd.Categorical(objects))
    levels = pd.Categorical(
        [unicodedata.normalize("NFC", str(value)).strip() or None for value in distinct]
    )
    if not len(levels.categories):
        return Column(np.full(len(series), np.nan))
    return Column(levels.take(codes, allow_fill=True), is_text=True)


def as_numbers(column: Column, name: str, index: pd.Index, advice: str = REPAIR) -> Array:
    """The column as floats. Text must parse in every row."""
    if column.is_numeric:
        return column.values
    if not column.is_factor:
        raise dates_error(name)
    codes, levels = column.values.codes, column.values.categories
    parsed = np.array([_parse(level) for level in levels] + [0.0])
    bad = np.isnan(parsed)[codes] & (np.append(levels.astype(str).str.lower(), "")[codes] != "nan")
    if bad.any():
        raise InputError(
            f"{name!r} must hold numbers, but has {listing(pd.unique(column.values[bad]))} in "
            f"{rows_of(index, bad)}. {advice}"
        )
    return np.where(codes < 0, np.nan, parsed[codes])


def dates_error(name: str) -> InputError:
    """The error for dates where numbers or a factor are needed."""
    return InputError(
        f"{name!r} holds dates or times. Make a number of them first, such as .dt.year or the days "
        "since a start, or use C() for a level for each."
    )


def _parse(level: Any) -> float:
    try:
        return np.nan if "_" in str(level) else float(level)
    except (TypeError, ValueError):
        return np.nan

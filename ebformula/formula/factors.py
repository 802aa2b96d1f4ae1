"""One evaluated term of a formula: checked numbers, or a factor with fixed levels."""

import unicodedata
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import C

from ebformula.errors import InputError, warn
from ebformula.formula.functions import Categories
from ebformula.inputs.columns import HUGE, Column, as_numbers, dates_error, normalise
from ebformula.inputs.frame import as_series
from ebformula.inputs.messages import listing, refuse
from ebformula.numerics.arrays import Array, Mask


@dataclass(frozen=True, eq=False)
class Numbers:
    """One or more numeric columns."""

    value: Any  # as formulaic takes it
    columns: list[Array]

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.columns)

    @property
    def is_column(self) -> bool:
        """Whether it is one plain column."""
        return isinstance(self.value, np.ndarray) and self.value.ndim == 1

    def invalid(self) -> Mask:
        """Rows with a value that is not finite, or whose square would not be."""
        return ~np.all([np.abs(column) < HUGE for column in self.columns], axis=0)


@dataclass(frozen=True, eq=False)
class Levels:
    """A factor."""

    data: pd.Categorical
    contrasts: Any = None
    is_column = False

    @property
    def value(self) -> Any:
        """The factor as formulaic takes it."""
        return C(pd.Series(self.data), self.contrasts)

    @property
    def width(self) -> int:
        """The number of columns, beside an intercept."""
        return max(len(self.data.categories) - 1, 1)

    def invalid(self) -> Mask:
        """Rows with no level."""
        return self.data.codes < 0

    def recode(self, levels: pd.Index) -> "Levels":
        """The same values under other levels; any that are not among them become missing."""
        place = {level: k for k, level in enumerate(levels)}
        codes = np.array([place.get(level, -1) for level in self.data.categories] + [-1])
        return replace(self, data=pd.Categorical.from_codes(codes[self.data.codes], levels))


def classify(value: Any, label: str, index: pd.Index, fitting: bool) -> Numbers | Levels:
    """Decide what an expression's value is, refusing what is ambiguous."""
    if isinstance(value, Categories):
        return _levels(value, label, index, fitting)
    if isinstance(value, dict):
        columns = [np.asarray(column, dtype=float) for column in value.values()]
        return Numbers(value, [_check_length(column, label, index) for column in columns])
    if not isinstance(value, Column):
        if np.ndim(value) == 2:
            matrix = _check_length(np.asarray(value, dtype=float), label, index)
            return Numbers(value, list(matrix.T))
        value = _column(value, label, index)
    if value.is_numeric:
        return Numbers(value.values, [value.values])
    if not value.is_factor:
        raise dates_error(label)
    if fitting and value.is_text and value.looks_numeric():
        advice = (
            f"If they are codes, write C({label}); if they are quantities, convert the column with "
            "pandas.to_numeric, or read it with decimal=, thousands= or na_values=."
        )
        as_numbers(value, label, index, advice)
        sample = listing(value.values.categories, 3)
        raise InputError(f"The covariate {label!r} holds numbers as text ({sample}). {advice}")
    return _levels(Categories(value), label, index, fitting)


def _column(value: Any, label: str, index: pd.Index) -> Column:
    if np.ndim(value) == 0:
        raise InputError(f"{label!r} must give a number or a level for each row; got {value!r}.")
    return normalise(_check_length(as_series(value, label), label, index))


def _check_length(value: Any, label: str, index: pd.Index) -> Any:
    if len(value) != len(index):
        raise InputError(f"{label!r} gives {len(value):,} values for {len(index):,} rows.")
    return value


def _levels(request: Categories, label: str, index: pd.Index, fitting: bool) -> Levels:
    column = (
        request.data if isinstance(request.data, Column) else _column(request.data, label, index)
    )
    data = pd.Categorical(column.values)
    if column.is_numeric and np.all(np.abs(data.categories) < 2**53):
        whole = data.categories.astype(int)
        data = data.rename_categories(whole) if np.all(whole == data.categories) else data
    factor = Levels(data, request.contrasts)
    if not fitting:
        return factor
    if request.levels is not None:
        factor = factor.recode(pd.Index(request.levels))
        problem = f"{label!r} has a value that is not among its levels"
        refuse(factor.invalid() & (data.codes >= 0), index, problem, "Add it to levels=.")
    used = np.bincount(factor.data.codes + 1, minlength=len(factor.data.categories) + 1)[1:] > 0
    levels = factor.data.categories[used]
    twins = levels[pd.Index([_spelling(level) for level in levels]).duplicated(keep=False)]
    if len(twins):
        warn(
            f"{label!r} has levels that look like one spelled two ways, and are kept apart: "
            f"{listing(twins)}."
        )
    return factor.recode(levels)


def _spelling(level: Any) -> str:
    """A level without its case, spacing, letter widths or final full stop."""
    return "".join(unicodedata.normalize("NFKC", str(level)).casefold().split()).rstrip(".")

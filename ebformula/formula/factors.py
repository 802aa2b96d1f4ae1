"""One evaluated term of a formula: checked numbers, or a factor with fixed levels."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.parser.types import Factor
from formulaic.transforms import C

from ebformula.errors import InputError
from ebformula.formula.functions import Categories
from ebformula.inputs.columns import HUGE, Column, dates_error, normalise
from ebformula.inputs.foreign import EXACT_INTEGERS
from ebformula.inputs.frame import as_series
from ebformula.inputs.labels import check_levels
from ebformula.inputs.messages import listing, refuse, rows_of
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
        return ~reduce(and_, ((x < HUGE) & (x > -HUGE) for x in self.columns))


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
    if (
        isinstance(value, FactorValues)
        and value.__formulaic_metadata__.kind is Factor.Kind.CATEGORICAL
    ):
        raise InputError(
            f"{label!r} gives one of formulaic's own factors, whose levels cannot be fixed here. "
            "Write C() or hashed() in the formula itself."
        )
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
        raise _ambiguous(value, label, index)
    return _levels(Categories(value), label, index, fitting)


def _ambiguous(column: Column, label: str, index: pd.Index) -> InputError:
    """The error for numbers that may be either quantities or codes."""
    levels, if_codes = column.values.categories, f"If they are codes, write C({label})"
    if levels.inferred_type == "integer":
        return InputError(
            f"The covariate {label!r} holds whole numbers beyond 2⁵³, as ids do. {if_codes}; if "
            "they are quantities, convert the column with .astype(float)."
        )
    advice = (
        f"{if_codes}; if they are quantities, convert the column with pandas.to_numeric, or read "
        "it with decimal=, thousands=, na_values= or, from Stata, convert_categoricals=False."
    )
    numbers = column.quantities()
    assert numbers is not None
    if (words := np.isnan(numbers) & ~column.missing()).any():
        return InputError(
            f"{label!r} must hold numbers, but has {listing(pd.unique(column.values[words]))} in "
            f"{rows_of(index, words)}, among numbers as text or as categories. {advice}"
        )
    return InputError(
        f"The covariate {label!r} holds numbers as text ({listing(levels, 3)}). {advice}"
    )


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
    if column.is_numeric and np.all(np.abs(data.categories) < EXACT_INTEGERS):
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
    check_levels(levels, label)
    return factor.recode(levels)

"""The two ends of a formula, which are arithmetic on columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ebformula.errors import InputError
from ebformula.formula.expression import Expression
from ebformula.inputs.columns import REPAIR, Column, as_numbers, normalise
from ebformula.inputs.frame import Frame, as_series
from ebformula.inputs.messages import refuse
from ebformula.inputs.responses.base import MISSING_CODES
from ebformula.numerics.arrays import Array

_NOT_FIXED_EFFECTS = "The bar takes standard errors; fixed effects go before it, as C({})."


def read_numbers(expression: Expression, frame: Frame, is_error: bool = False) -> Array:
    """Evaluate the response or the standard error, reading text as numbers where it is such."""
    columns = {name: _as_operand(name, frame, is_error) for name in expression.columns}
    value = expression.evaluate(columns)
    if not isinstance(value, Column):
        if isinstance(value, int | float | np.number):
            value = np.full(len(frame), value)
        value = normalise(
            frame.per_row(as_series(_plain(value), expression.label).array, expression.label)
        )
    advice = f"{_NOT_FIXED_EFFECTS.format(expression.label)} {REPAIR}" if is_error else REPAIR
    numbers = as_numbers(value, expression.label, frame.index, advice)
    if expression.code is not None:
        undefined = np.isnan(numbers)
        for column in columns.values():
            undefined &= ~column.missing()
        for column in columns.values():
            # 0/0 from an empty sample is a unit that was not sampled; √−1 is a mistake.
            undefined &= column.values != 0 if column.is_numeric else True
        refuse(undefined, frame.index, f"{expression.label!r} is undefined", MISSING_CODES)
    return numbers


def _plain(value: Any) -> Any:
    return np.zeros((0, 0)) if isinstance(value, Mapping) else value


def _as_operand(name: str, frame: Frame, is_error: bool) -> Column:
    column = frame[name]
    if not column.looks_numeric():
        return column
    if is_error and not column.is_text:
        raise InputError(f"{name!r} is categorical. {_NOT_FIXED_EFFECTS.format(name)}")
    return Column(as_numbers(column, name, frame.index))

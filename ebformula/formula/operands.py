"""The two ends of a formula, which are arithmetic on columns."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ebformula.errors import InputError
from ebformula.formula.expression import Expression
from ebformula.inputs.columns import REPAIR, Column, as_numbers, normalise
from ebformula.inputs.frame import Frame, as_series
from ebformula.inputs.labels import label_suspects
from ebformula.inputs.messages import refuse
from ebformula.inputs.missing_codes import Suspect
from ebformula.inputs.responses.base import MISSING_CODES
from ebformula.numerics.arrays import Array

_NOT_FIXED_EFFECTS = "The bar takes standard errors; fixed effects go before it, as C({})."
_NUDGE = 1e-100  # too small to change a sign, and large enough to be cubed


def read_numbers(
    expression: Expression, frame: Frame, is_error: bool = False, beside: Array | None = None
) -> Array:
    """Evaluate the response or the standard error, reading text as numbers where it is such.

    It may be undefined in rows where what it stands `beside` is missing.
    """
    columns = {name: _as_operand(name, frame, is_error) for name in expression.columns}
    numbers = _evaluate(expression, columns, frame, is_error)
    if expression.code is None or not (undefined := np.isnan(numbers)).any():
        return numbers
    for column in columns.values():
        undefined &= ~column.missing()
    if beside is not None:
        undefined &= ~np.isnan(beside)
    if undefined.any():
        # 0/0 from an empty sample is a unit that was not sampled, and √−1 is a mistake. Only the
        # first goes away when the zeros are made a little larger.
        nudged = {
            name: Column(np.where(x.values == 0, _NUDGE, x.values)) if x.is_numeric else x
            for name, x in columns.items()
        }
        undefined &= np.isnan(_evaluate(expression.unused(), nudged, frame, is_error))
    refuse(undefined, frame.index, f"{expression.label!r} is undefined", MISSING_CODES)
    return numbers


def suspects(
    frame: Frame,
    operands: Iterable[tuple[Expression, str]],
    covariates: Iterable[Expression],
    labels: Iterable[Expression] = (),
) -> list[Suspect]:
    """The columns to screen for missing-value codes. Each operand comes with its advice."""
    found = {
        suspect.name: suspect
        for each in labels
        for name in each.columns
        for suspect in label_suspects(frame[name], name)
    }
    # As a covariate, the categories that a user asked for are levels, whatever they look like.
    uses = [(x, name, "") for x in covariates for name in x.columns]
    uses = [use for use in uses if frame[use[1]].is_numeric or frame[use[1]].is_text]
    uses += [(x, name, advice) for x, advice in operands for name in x.columns]
    for expression, name, advice in uses:
        if (values := frame[name].quantities()) is not None:
            strict = not expression.may_recode or (name in found and found[name].strict)
            found[name] = Suspect(name, values, strict, advice)
    return list(found.values())


def _evaluate(
    expression: Expression, columns: Mapping[str, Column], frame: Frame, is_error: bool
) -> Array:
    value = expression.evaluate(columns)
    if not isinstance(value, Column):
        if isinstance(value, int | float | np.number):
            value = np.full(len(frame), value)
        value = normalise(
            frame.per_row(as_series(_plain(value), expression.label).array, expression.label)
        )
    advice = f"{_NOT_FIXED_EFFECTS.format(expression.label)} {REPAIR}" if is_error else REPAIR
    return as_numbers(value, expression.label, frame.index, advice)


def _plain(value: Any) -> Any:
    return np.zeros((0, 0)) if isinstance(value, Mapping) else value


def _as_operand(name: str, frame: Frame, is_error: bool) -> Column:
    column = frame[name]
    if not column.looks_numeric():
        return column
    if is_error and not column.is_text:
        raise InputError(
            f"{name!r} is categorical. {_NOT_FIXED_EFFECTS.format(name)} If it holds quantities, "
            "convert it with .astype(float)."
        )
    return Column(as_numbers(column, name, frame.index))

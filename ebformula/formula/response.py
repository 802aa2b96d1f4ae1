"""The direct estimates and their standard errors: reading, checking and transforming them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError, check_choice
from ebformula.formula.columns import REPAIR, Column, as_numbers, normalise
from ebformula.formula.expression import Expression
from ebformula.formula.frame import Frame, as_series
from ebformula.formula.messages import refuse
from ebformula.formula.plausibility import is_counting_formula
from ebformula.layout import Observations
from ebformula.numerics.arrays import Array
from ebformula.transforms import DELTA_TRANSFORMS, Arcsine

_SIZE = re.compile(r"(trials|neff)\s*\((.*)\)")
_SE_RANGE = 1e30
_NOT_FIXED_EFFECTS = "The bar takes standard errors; fixed effects go before it, as C({})."


@dataclass(frozen=True)
class Response:
    """What z and the part after the bar mean."""

    z_name: str
    se_name: str
    kind: str = "se"  # or "trials", or "neff"
    transform: str | None = None
    zero_se: str | None = None
    se_uses_z: bool = False

    def __post_init__(self) -> None:
        check_choice("transform", self.transform, (None, *DELTA_TRANSFORMS))
        check_choice("zero_se", self.zero_se, (None, "exact", "missing"))
        if self.transform and self.kind != "se":
            raise InputError(f"{self.kind}() has its own transform, the arcsine. Drop transform=.")

    def observe(self, z: Array, error: Array, index: pd.Index) -> Observations:
        """Check the values, and put them on the scale that is fitted."""
        what = "standard error" if self.kind == "se" else "sample size"
        refuse(error < 0, index, f"The {what} {self.se_name!r} is negative", _MISSING_CODES)
        if self.kind != "se":
            return self._proportions(z, error, index)
        refuse(
            np.isinf(z) & (error < np.inf), index, f"{self.z_name!r} is infinite", _MISSING_CODES
        )
        sampled = np.isfinite(z) & np.isfinite(error)
        zero = sampled & (error == 0)
        if self.zero_se is None:
            refuse(zero, index, f"The standard error {self.se_name!r} is zero", _ZERO_SE)
        elif self.zero_se == "missing":
            sampled &= ~zero
        fitted, se = np.where(sampled, z, np.nan), np.where(sampled, error, np.nan)
        transform = DELTA_TRANSFORMS.get(self.transform or "")
        if transform is not None:
            low, high = transform.bounds
            domain = f"The {transform.name} transform needs {low:g} < z < {high:g}"
            problem = f"{domain}, but {self.z_name!r} is outside that range"
            refuse(transform.outside(fitted), index, problem, _OUTSIDE)
            fitted, se = transform.forward(fitted), se * transform.slope(fitted)
        extreme = (
            (se > _SE_RANGE) | ((se > 0) & (se < 1 / _SE_RANGE)) | (np.abs(fitted) > _SE_RANGE)
        )
        refuse(
            extreme,
            index,
            f"{self.z_name!r} or {self.se_name!r} is beyond 1e±30",
            "Change the units.",
        )
        from_z = self.se_uses_z or transform is not None or is_counting_formula(z, error)
        return Observations(z.copy(), error.copy(), fitted, se**2, transform, from_z)

    def _proportions(self, value: Array, size: Array, index: pd.Index) -> Observations:
        """Brown's (2008) transform for counts, and the plain arcsine for shares; σ² = 1/4n."""
        refuse(
            np.isinf(size), index, f"The sample size {self.se_name!r} is infinite", _MISSING_CODES
        )
        counts = self.kind == "trials"
        limit, remedy = (repr(self.se_name), _COUNTS) if counts else ("1", _SHARES)
        outside = (value < 0) | (value > (size if counts else 1))
        refuse(outside, index, f"{self.z_name!r} is not between 0 and {limit}", remedy)
        size = np.where((size > 0) & ~np.isnan(value), size, np.nan)
        if counts and np.nanmax(value, initial=0) <= 1:
            refuse(value % 1 > 0, index, f"{self.z_name!r} is not a whole number", _COUNTS)
        share = value / size if counts else value + 0 * size
        inside = (share * size + 0.25) / (size + 0.5)
        z = Arcsine().forward(inside if counts else share)
        return Observations(share, np.sqrt(inside * (1 - inside) / size), z, 0.25 / size, Arcsine())


_MISSING_CODES = "Correct it, or set it to NaN if it is a code for a missing value."
_ZERO_SE = (
    'If those values are known exactly, as in a census, pass zero_se="exact". If the zero means '
    'that no error could be estimated, as from a sample of one, pass zero_se="missing".'
)
_OUTSIDE = (
    "For proportions, trials(n) or neff(n) after the bar take 0 and 1; otherwise set those rows to "
    "NaN to predict them."
)
_COUNTS = "trials(n) takes counts out of n; for a proportion, write share ~ ... | neff(n)."
_SHARES = "neff(n) takes proportions: divide percentages by 100, and use trials(n) for counts."


def split_size(text: str) -> tuple[str, str]:
    """The kind of the part after the bar, and its arithmetic."""
    match = _SIZE.fullmatch(text)
    return (match[1], match[2].strip()) if match else ("se", text)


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
        refuse(undefined, frame.index, f"{expression.label!r} is undefined", _MISSING_CODES)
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

"""The formula of `Results.regress`, in which the true value is a column called `effect`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ebformula.errors import InputError
from ebformula.formula.design import Design
from ebformula.formula.expression import Expression
from ebformula.formula.operands import read_numbers, suspects
from ebformula.formula.shared_syntax import split_shared
from ebformula.formula.syntax import Outline
from ebformula.inputs.frame import Frame
from ebformula.inputs.messages import refuse
from ebformula.inputs.missing_codes import Screen
from ebformula.numerics.arrays import Array, Indices, Mask

EFFECT = "effect"
_FORM = 'Write outcome ~ effect + covariates, as in "earnings ~ effect + age".'
_NOT_LINEAR = (
    "The correction needs effect itself, alone or times other covariates. It cannot correct {}. "
    "For a slope in standard deviations, multiply by distribution().sd."
)
_MOST_CELLS = 20_000_000


@dataclass(frozen=True, eq=False)
class Regression:
    """An outcome and covariates, each of which is a + b·effect."""

    frame: Frame  # with a column for the effect
    outcome: Expression
    design: Design

    @classmethod
    def parse(cls, formula: str, data: Frame, caller: Mapping[str, Any]) -> "Regression":
        """In the formula `effect` is the true value, even if the data have such a column."""
        outline = Outline.of(formula, _FORM, ("~",))
        covariates, shared = split_shared(outline.covariates)
        if shared:
            raise InputError("regress takes no shared terms. Write C(group), or pass cluster=.")
        frame = data.with_column(EFFECT, np.zeros(len(data)))
        outcome = Expression.parse(outline.response or "", frame, caller)
        design = Design.parse(covariates, frame, caller, outcome.columns)
        if (EFFECT in outcome.columns) == (EFFECT in design.columns):
            raise InputError(f"The formula {formula!r} must have effect on one side. {_FORM}")
        return cls(frame, outcome, design)

    def missing(self) -> dict[str, Mask]:
        """The rows in which each of the data's columns is missing."""
        return {
            name: self.frame[name].missing()
            for name in (*self.outcome.columns, *self.design.columns)
        }

    def matrices(self, rows: Indices, z: Array) -> tuple[Array, Array]:
        """[y, X] in these rows at effect = z, and its slopes in the effect: each (n, 1 + p)."""
        step = float(np.std(z)) or 1.0
        with Screen.of(
            suspects(self.frame, [(self.outcome, "")], self.design.quantities), self.frame.index
        ):
            at = self._matrix(rows, z, fitting=True)
        for each in (self.outcome, *self.design.expressions.values()):
            if EFFECT in each.columns and each.state:
                raise InputError(_NOT_LINEAR.format(repr(each.label)))
        near, far = (self._matrix(rows, z + k * step, fitting=False) - at for k in (1, math.e))
        if (bent := np.abs(far - math.e * near) > 1e-9 * (np.abs(at) + np.abs(far))).any():
            name = [self.outcome.label, *self.design.names][bent.any(axis=0).argmax()]
            raise InputError(_NOT_LINEAR.format(repr(name)))
        return at, near / step

    def _matrix(self, rows: Indices, effects: Array, fitting: bool) -> Array:
        column = np.full(len(self.frame), np.nan)
        column[rows] = effects
        frame = self.frame.with_column(EFFECT, column)
        X, offset = (self.design.fit if fitting else self.design.apply)(frame, rows)
        if X.shape[0] * X.shape[1] > _MOST_CELLS:
            raise InputError(
                f"The regression has {X.shape[0]:,} rows and {X.shape[1]:,} columns. Memory sets a "
                f"limit of {_MOST_CELLS:,} for their product. Merge levels or drop terms."
            )
        y = read_numbers(self.outcome, frame)[rows] - offset
        refuse(
            ~np.isfinite(y),
            frame.index[rows],
            f"{self.outcome.label!r} is infinite",
            "Correct it, or set it to NaN.",
        )
        return np.column_stack([y, X if isinstance(X, np.ndarray) else X.toarray()])

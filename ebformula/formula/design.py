"""The covariates of a formula: the matrix for the fitted rows, and the same columns for others."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Factor, Term
from scipy import sparse

from ebformula.errors import InputError
from ebformula.formula.expression import Expression
from ebformula.formula.factors import Levels, Numbers, classify
from ebformula.formula.functions import Categories
from ebformula.formula.syntax import restore
from ebformula.formula.terms import read_terms
from ebformula.inputs.columns import Column, as_numbers
from ebformula.inputs.frame import Frame
from ebformula.inputs.messages import listing, refuse
from ebformula.numerics.arrays import Array, Indices, Mask, Matrix
from ebformula.numerics.columns import check_size

_SPARSE_FROM = 50  # columns from one term's factors
_FACTOR = re.compile(r"(C|factor|hashed)\(\s*[\w.]+\s*(,.*)?\)")
NOT_FINITE = "Correct the data or the term (log(0) is a common cause), or set the value to NaN."

Values = dict[str, Numbers | Levels]


@dataclass(eq=False)
class Design:
    """The middle of a formula. `fit` fixes its knots, centres and levels; `apply` reuses them."""

    terms: SimpleFormula
    expressions: dict[str, Expression]
    offsets: list[str]
    levels: dict[str, pd.Index] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    spec: ModelSpec | None = None
    check_size: Callable[[int, int, int], None] = check_size  # of rows, columns, and dense ones

    @classmethod
    def parse(
        cls, text: str, frame: Frame, caller: Mapping[str, Any], taken: Collection[str]
    ) -> "Design":
        """Read the terms. A dot stands for the columns that are neither `taken` nor offsets."""
        expressions: dict[str, Expression] = {}
        terms, offsets = [], []
        for term in read_terms(text, frame, caller, taken):
            variables = [
                f.expr for f in term.factors if f.eval_method is not Factor.EvalMethod.LITERAL
            ]
            for expr in variables:
                expressions[expr] = expressions.get(expr) or Expression.parse(expr, frame, caller)
            if len(term.factors) == 1 and term.factors[0].expr.startswith("offset("):
                offsets += variables
                continue
            # The values are computed here, and formulaic only looks them up and combines them.
            looked_up = [
                Factor(f.expr, eval_method="lookup") if f.expr in variables else f
                for f in term.factors
            ]
            terms.append(Term(looked_up))
        if len(re.findall(r"\boffset\(", text)) != len(offsets):
            raise InputError(
                "Add each offset as a term of its own: z ~ x + offset(b), or offset(-b)."
            )
        return cls(SimpleFormula(terms), expressions, offsets)

    @property
    def columns(self) -> list[str]:
        """The columns of the data that are used."""
        return list({name: 0 for each in self.expressions.values() for name in each.columns})

    @property
    def quantities(self) -> list[Expression]:
        """The terms that may be numbers. In the others a missing-value code is just a level."""
        return [
            each
            for text, each in self.expressions.items()
            if not (text in self.levels or _FACTOR.fullmatch(text))
        ]

    def fit(self, frame: Frame, rows: slice | Indices) -> tuple[Matrix, Array]:
        """The matrix and the offset of the fitted rows."""
        index = frame.index[rows]
        # Checked first, because one infinite value would spoil every row of scale(x).
        for name in {
            name for each in self.expressions.values() if each.code for name in each.columns
        }:
            if frame[name].is_numeric:
                problem = f"The covariate {name!r} is infinite or undefined"
                refuse(np.isinf(frame[name].values[rows]), index, problem, NOT_FINITE)
        values = self._evaluate(frame, rows, fitting=True)
        for expr, value in values.items():
            label = self.expressions[expr].label
            refuse(
                value.invalid(),
                index,
                f"The covariate {label!r} is infinite or undefined",
                NOT_FINITE,
            )
        self.levels = {k: x.data.categories for k, x in values.items() if isinstance(x, Levels)}
        is_sparse = self._largest_factor(values, len(index)) > _SPARSE_FROM
        matrix, self.names[:] = self._combine(values, len(index), is_sparse)
        return matrix, self._offset(values, len(index))

    def apply(self, frame: Frame, rows: slice | Indices) -> tuple[Matrix, Array]:
        """The matrix and the offset of other rows, in which `faults` finds nothing."""
        values = self._evaluate(frame, rows, fitting=False)
        values |= {k: x.recode(self.levels[k]) for k, x in values.items() if isinstance(x, Levels)}
        n = len(frame.index[rows])
        return self._combine(values, n)[0], self._offset(values, n)

    def faults(self, frame: Frame, rows: Indices) -> list[tuple[Expression, Mask, str | None]]:
        """Each term that fails in some rows, those rows, and any levels that the fit never saw."""
        faults: list[tuple[Expression, Mask, str | None]] = []
        for expr, value in self._evaluate(frame, rows, fitting=False).items():
            faults.append((self.expressions[expr], value.invalid(), None))
            if isinstance(value, Levels):
                unseen = value.recode(self.levels[expr]).invalid() & ~value.invalid()
                faults.append(
                    (self.expressions[expr], unseen, listing(pd.unique(value.data[unseen])))
                )
        return [fault for fault in faults if fault[1].any()]

    def _evaluate(self, frame: Frame, rows: slice | Indices, fitting: bool) -> Values:
        index, columns = frame.index[rows], {name: frame[name].take(rows) for name in self.columns}
        values: Values = {}
        for expr, expression in self.expressions.items():
            value = expression.evaluate(columns)
            if not fitting and isinstance(value, Column):
                # A bare column keeps the role that it had in the fit, whatever its dtype now.
                is_factor = expr in self.levels
                value = (
                    Categories(value) if is_factor else as_numbers(value, expression.label, index)
                )
            values[expr] = classify(value, expression.label, index, fitting)
        return values

    def _largest_factor(self, values: Values, n: int) -> int:
        """The most columns that one term's factors give. A design that is too large is refused."""
        parts = [[values[f.expr] for f in term.factors if f.expr in values] for term in self.terms]
        widths = [math.prod(part.width for part in term) for term in parts]
        coded = [math.prod(x.width for x in term if isinstance(x, Levels)) for term in parts]
        largest = max(coded, default=1)
        if largest > 1 and sum(widths) >= n:
            term = list(self.terms)[coded.index(largest)]
            name = ":".join(restore(factor.expr) for factor in term.factors)
            raise InputError(
                f"{n:,} sampled units are too few for about {sum(widths):,} coefficients, "
                f"{largest:,} of them from {name!r}. If that identifies the units, remove it: each "
                "unit already has its own effect."
            )
        self.check_size(n, sum(widths), sum(widths) - sum(k for k in coded if k > _SPARSE_FROM))
        return largest

    def _combine(self, values: Values, n: int, is_sparse: bool = False) -> tuple[Matrix, list[str]]:
        """The matrix and its columns' names. The first call fixes how factors are coded."""
        plain = {k: x.value for k, x in values.items() if x.is_column} | {"1": 1.0}
        keys = [str(term.factors[0].expr) for term in self.terms if len(term.factors) == 1]
        if len(keys) == len(self.terms) and set(keys) <= set(plain):
            # With nothing to code or multiply, formulaic would only add a copy and a millisecond.
            matrix = np.empty((n, len(keys)), order="F")
            for k, key in enumerate(keys):
                matrix[:, k] = plain[key]
            return matrix, ["Intercept" if key == "1" else _column_name(key) for key in keys]
        output = "sparse" if is_sparse else "numpy"
        spec = self.spec or ModelSpec(self.terms, output=output, na_action="ignore")
        try:
            context = {expr: value.value for expr, value in values.items()}
            rows = pd.DataFrame(index=pd.RangeIndex(n))
            built = PandasMaterializer(rows, context=context).get_model_matrix(spec)
        except Exception as error:
            raise InputError(f"Cannot build the covariates: {restore(str(error))}") from error
        self.spec = built.model_spec
        return _unwrap(built), [_column_name(name) for name in built.model_spec.column_names]

    def _offset(self, values: Values, n: int) -> Array:
        total = np.zeros(n)
        for expr in self.offsets:
            value = values[expr]
            if not isinstance(value, Numbers) or value.width != 1:
                raise InputError(f"{restore(expr)!r} must give one number for each row.")
            total += value.columns[0]
        return total


def _column_name(name: str) -> str:
    """Restore names: in backticks inside a function, and bare elsewhere."""
    return ":".join(restore(part, "`" if "(" in part else "") for part in name.split(":"))


def _unwrap(matrix: Any) -> Matrix:
    values = matrix.__wrapped__
    return (
        sparse.csr_array(values, dtype=float)
        if sparse.issparse(values)
        else np.asarray(values, float)
    )

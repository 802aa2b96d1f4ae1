"""Reading a formula and a table of microdata into the rows of a regression."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError, warn
from ebformula.formula.design import NOT_FINITE, Design
from ebformula.formula.expression import Expression
from ebformula.formula.factors import Levels, classify
from ebformula.formula.operands import read_numbers, suspects
from ebformula.formula.shared_syntax import split_shared
from ebformula.formula.syntax import Outline
from ebformula.inputs.columns import normalise
from ebformula.inputs.frame import Frame
from ebformula.inputs.labels import check_groups, label_suspects
from ebformula.inputs.messages import listing, refuse, rows_of
from ebformula.inputs.missing_codes import Screen
from ebformula.inputs.responses.base import MISSING_CODES
from ebformula.numerics.arrays import Array, Indices
from ebformula.numerics.columns import MAX_CELLS, MAX_COLUMNS, MAX_DENSE_COLUMNS
from ebformula.prepare.noise import Membership
from ebformula.prepare.records import Grouping, Records, dense
from ebformula.prepare.spread import cells_of

_FORM = (
    'Write response ~ covariates, as in "score ~ 1" or "score ~ x + C(year)". Factors go among '
    "the covariates, where they are absorbed, and the units go in by=."
)


@dataclass(frozen=True, eq=False)
class Outcome:
    """One formula's regression, and where its rows and units stand among all of them."""

    name: str
    records: Records
    places: Membership
    units: Indices


class Microdata:
    """A table, with its units, weights and clusters."""

    def __init__(self, data: Any, by: Any, weights: Any, cluster: Any) -> None:
        self.frame, self.weights = Frame(data), weights
        if not len(self.frame):
            raise InputError("The data has no rows.")
        self.keys = self._names(by)
        self.unit = self._grouping(by, "by")
        self.clusters = None if cluster is None else self._grouping(cluster, "cluster")
        self.cells = None if self.clusters is None else cells_of(self.unit, self.clusters)
        self.taken = {*self.keys, *self._names(weights), *self._names(cluster)}

    def read(self, formula: Any, caller: Mapping[str, Any]) -> Outcome:
        """The rows that have the response, every covariate and a positive weight."""
        frame, outline = self.frame, Outline.of(formula, _FORM, ("~",))
        if split_shared(outline.covariates)[1]:
            raise InputError(f"Shared terms belong in the formula that shrinks. {_FORM}")
        response = Expression.parse(outline.response or "", frame, caller)
        design = Design.parse(outline.covariates, frame, caller, {*response.columns, *self.taken})
        _check_roles(response, design, self.keys)
        with Screen.of(suspects(frame, [(response, "")], design.quantities), frame.index):
            y = read_numbers(response, frame)
            refuse(np.isinf(y), frame.index, f"{response.label!r} is infinite", MISSING_CODES)
            rows, weights = self._complete(response.label, y, design.columns)
            factors, rest = _absorb(design, frame, rows)
            X = dense(rest.fit(frame, rows)[0]) if rest.columns else np.empty((len(weights), 0))
        unit = self.unit.take(rows)
        clusters, cells = (x and x.take(rows) for x in (self.clusters, self.cells))
        return Outcome(
            response.label,
            Records(y[rows], unit.used(), X, rest.names, factors, weights),
            Membership(np.arange(len(frame))[rows], len(frame), clusters, cells),
            np.flatnonzero(unit.sums()),
        )

    def _complete(self, name: str, y: Array, columns: list[str]) -> tuple[slice | Indices, Array]:
        """The rows to use, and their weights, which average 1."""
        frame = self.frame
        missing = {name: np.isnan(y)} | {each: frame[each].missing() for each in columns}
        lost = np.any(list(missing.values()), axis=0)
        rows: slice | Indices = np.flatnonzero(~lost) if lost.any() else slice(None)
        weights = np.ones(len(frame) - lost.sum())
        if self.weights is not None:
            weights = frame.weights(self.weights, "weights", rows)
            if not weights.all():
                rows, weights = np.arange(len(frame))[rows][weights > 0], weights[weights > 0]
        if not len(weights):
            raise InputError(f"No row has {name!r}, every covariate and a positive weight.")
        if lost.any():
            warn(
                f"The estimates of {name!r} leave out {lost.sum():,} of {len(frame):,} rows, for "
                f"missing values of {listing(k for k, x in missing.items() if x.any())}: "
                f"{rows_of(frame.index, lost)}."
            )
        return rows, weights / weights.mean()

    def _names(self, values: Any) -> list[str]:
        """The columns that an argument names: none, if it has a value for each row."""
        if isinstance(values, str):
            return [values]
        if isinstance(values, list | tuple) and all(isinstance(each, str) for each in values):
            is_names = len(values) != len(self.frame) or set(values) <= set(self.frame.names)
            return list(values) if is_names else []
        return []

    def _grouping(self, values: Any, argument: str) -> Grouping:
        parts = []
        for each in self._names(values) or [values]:
            name = each if isinstance(each, str) else getattr(each, "name", None)
            label = f"{argument}={name!r}" if isinstance(each, str) else argument
            labels = self.frame.per_row(each, label)
            column = normalise(labels)
            with Screen.of(label_suspects(column, str(name or argument)), self.frame.index):
                given = column.values if column.is_factor else labels
                codes, levels = self.frame.labels(given, label, slice(None))
            levels = pd.Index(np.asarray(levels))
            check_groups(levels, str(name or argument))
            name = str(name or {"by": "unit"}.get(argument, argument))
            parts.append(Grouping(name, codes, levels.rename(name)))
        return Grouping.crossing(parts)


def _check_roles(response: Expression, design: Design, keys: Collection[str]) -> None:
    if not response.columns:
        raise InputError(f"The response {response.label!r} must use a column of the data.")
    if set(response.columns) <= set(design.columns):
        raise InputError(f"The response {response.label!r} is also a covariate. Remove it there.")
    if keys and set(keys) <= set(design.columns):
        raise InputError(f"Each unit has its own effect, so drop {listing(keys)} from the formula.")
    if design.offsets:
        raise InputError('Subtract an offset from the response instead, as in "y - b ~ x".')


def _check_size(rows: int, columns: int, dense: int) -> None:
    """Only whole factors are absorbed, so every other column is written out."""
    if dense > MAX_DENSE_COLUMNS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"The regression has {rows:,} rows and {columns:,} columns besides its factors. Memory "
            f"sets a limit of {MAX_DENSE_COLUMNS} such columns ({MAX_COLUMNS:,} with the slopes of "
            f"large factors), and of {MAX_CELLS:,} for rows × columns. "
            "Drop terms, or adjust the response for them first."
        )


def _absorb(design: Design, frame: Frame, rows: slice | Indices) -> tuple[list[Grouping], Design]:
    """The terms that are made of factors alone, as codes, and the design of the other terms."""
    index, found = frame.index[rows], {}
    for text, expression in design.expressions.items():
        if expression.code is None and frame[expression.columns[0]].is_numeric:
            continue
        columns = {name: frame[name].take(rows) for name in expression.columns}
        value = classify(expression.unused().evaluate(columns), expression.label, index, True)
        if isinstance(value, Levels):
            refuse(value.invalid(), index, f"{expression.label!r} is undefined", NOT_FINITE)
            is_plain = (
                expression.label.startswith(("C(", "factor(")) and len(expression.columns) == 1
            )
            name = expression.columns[0] if is_plain else expression.label
            found[text] = Grouping(name, value.data.codes.astype(np.intp), value.data.categories)
    factors, terms, used = [], [], set()
    for term in design.terms:
        texts = [each.expr for each in term.factors if each.expr in design.expressions]
        if not set(texts) <= set(found):
            terms.append(term)
            used |= set(texts)
        elif texts:
            factors.append(Grouping.crossing([found[text] for text in texts]))
    expressions = {text: each for text, each in design.expressions.items() if text in used}
    return factors, Design(type(design.terms)(terms), expressions, [], check_size=_check_size)

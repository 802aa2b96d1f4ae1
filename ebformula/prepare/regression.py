"""A fitted regression in our terms, and the reading of a factor from its model matrix."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.inputs.columns import normalise
from ebformula.inputs.labels import label_suspects
from ebformula.inputs.messages import listing
from ebformula.inputs.missing_codes import Screen, Suspect
from ebformula.numerics.arrays import Array
from ebformula.prepare.records import Grouping, Records


@dataclass(frozen=True, eq=False, kw_only=True)
class Regression:
    """For a generalised linear model, `records` holds the working response and weights."""

    records: Records
    levels: pd.Index  # of the factor, with any that have no rows
    errors: Literal["model", "sandwich", "other"]
    clusters: Grouping | None = None
    is_linear: bool = True
    df: float = np.inf  # of a model-based covariance
    scale: float | None = None  # the classical variance of a row of weight 1, if that is known
    count: float | None = None  # of observations, where a row stands for several
    squares: float | None = None  # the weighted residuals', which a fit of `records` must match
    # The package's own effects and their covariance, about their mean, where it has them.
    effects: Array | None = None
    covariance: Array | None = None
    inflation: float | None = None  # otherwise, its small-sample factor for a sandwich


@dataclass(frozen=True, eq=False)
class Coded:
    """A factor in a model matrix: its columns, and each level's row in those columns."""

    name: str
    columns: slice
    levels: pd.Index
    coding: Array

    def grouping(self, matrix: Array) -> Grouping:
        """The level of each row of the matrix."""
        closeness = matrix[:, self.columns] @ self.coding.T - np.sum(self.coding**2, axis=1) / 2
        return Grouping(self.name, closeness.argmax(axis=1), self.levels)


class Terms:
    """The terms of a model matrix, from patsy's or formulaic's description of it."""

    def __init__(self, spec: Any) -> None:
        self.spec, self.from_patsy = spec, hasattr(spec, "factor_infos")
        self.terms = {
            tuple(each.name() if self.from_patsy else each.expr for each in term.factors): term
            for term in spec.term_slices
        }

    def find(self, term: str, absorbed: list[str]) -> Coded:
        """The factor that the user named."""
        key = next((key for key in self.terms if list(map(_tight, key)) == [_tight(term)]), None)
        if key is None:
            known = [":".join(key) for key in self.terms if key not in [(), ("1",)]] + absorbed
            raise InputError(
                f"The regression has no term {term!r} on its own. Its terms are "
                f"{listing(known, 10)}."
            )
        self.check_alone(term)
        if (coded := self._coded(key)) is None:
            raise InputError(
                f"{term} is a number in the regression, or lacks a column for some of its "
                f"levels. Fit it as a factor, C({variable(term)})."
            )
        return coded

    def check_alone(self, term: str) -> None:
        """Refuse a factor that is in an interaction."""
        name = variable(term)
        for key in self.terms:
            parts = [variable(each) for each in key]
            if len(key) == 1 and (pair := re.fullmatch(r"i\((\w+),(\w+)(,.*)?\)", _tight(key[0]))):
                parts = [pair[1], pair[2]]
            if len(parts) > 1 and name in parts:
                raise InputError(
                    f"{term} is in an interaction, so its levels have no single effect."
                )

    def rest(self, matrix: Array, own: Coded | None) -> tuple[Array, list[str], list[Grouping]]:
        """All but the user's factor: the numeric columns, their names, and the other factors."""
        is_numeric, factors = np.ones(matrix.shape[1], dtype=bool), []
        for coded in filter(None, map(self._coded, self.terms)):
            is_numeric[coded.columns] = False
            if own is None or coded.columns != own.columns:
                factors.append(coded.grouping(matrix).used())
        names = np.array(self.spec.column_names, dtype=object)[is_numeric]
        return matrix[:, is_numeric], list(names), factors

    def _coded(self, key: tuple[str, ...]) -> Coded | None:
        """The term, if it is one factor with an effect for every level."""
        if len(key) != 1:
            return None
        spec, term = self.spec, self.terms[key]
        columns, factor = spec.term_slices[term], term.factors[0]
        width = columns.stop - columns.start
        if self.from_patsy and spec.factor_infos[factor].type == "categorical" and width:
            levels = spec.factor_infos[factor].categories
            coding = spec.term_codings[term][0].contrast_matrices[factor].matrix
        elif not self.from_patsy and factor in spec.factor_contrasts and key[0][:2] != "i(":
            state = spec.factor_contrasts[factor]
            levels, coding = state.levels, state.get_coding_matrix(width < len(state.levels))
        else:
            return None
        if width < len(levels) - 1:
            return None
        name = variable(key[0])
        return Coded(name, columns, pd.Index(list(levels), name=name), np.asarray(coding, float))


def variable(term: str) -> str:
    """The column in a term such as C(teacher, Sum)."""
    found = re.fullmatch(r"[Ci]\(\s*(\w+)\s*(,.*)?\)", term.strip())
    return found[1] if found else term.strip()


def check_codes(response: Suspect, records: Records, index: pd.Index) -> None:
    """Look for missing-value codes, which the regression has taken for real values."""
    unit = records.unit
    labels = label_suspects(
        normalise(unit.levels.to_flat_index().to_series()).take(unit.codes), unit.name
    )
    screen = Screen.of([response, *labels], index)
    screen.add_matrix(records.X, records.names)
    screen.report()


def check_events(y: Array, unit: Grouping, is_share: bool) -> None:
    """Refuse levels whose outcomes all lie on a bound, so that their effects are infinite."""
    stuck = unit.sums((y != 0) * 1.0) == 0
    if is_share:
        stuck |= unit.sums((y != 1) * 1.0) == 0
    if stuck.any():
        raise InputError(
            f"The outcome is always 0{', or always 1,' * is_share} in "
            f"{listing(unit.levels[stuck])} of {unit.name!r}, so those effects are infinite, and "
            f"the regression only stopped on the way there. {counts_remedy(is_share)}"
        )


def counts_remedy(is_share: bool) -> str:
    """What to write instead of a regression whose levels have too few events."""
    formula = "hits ~ 1 | trials(n)" if is_share else "count ~ 1 | exposure(expected)"
    return f'Add up each level\'s outcomes, and shrink those: "{formula}".'


def frequency_weights() -> InputError:
    """The error for a sandwich in which a row stands for several."""
    return InputError(
        "effects_frame cannot correct robust or clustered errors under frequency weights. Repeat "
        "each row instead, or use the model's classical covariance."
    )


def _tight(text: str) -> str:
    return "".join(text.split())

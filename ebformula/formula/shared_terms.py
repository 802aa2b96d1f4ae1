"""From a shared term's spelling to its labels: learned on the fitted rows, applied to others."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.formula.design import Design
from ebformula.formula.expression import Expression, from_caller
from ebformula.formula.functions import Categories
from ebformula.formula.operands import read_numbers
from ebformula.formula.shared_syntax import Spelling
from ebformula.inputs.columns import Column, normalise
from ebformula.inputs.frame import Frame, as_series
from ebformula.inputs.labels import Coder, as_labels, check_groups
from ebformula.inputs.messages import refuse
from ebformula.inputs.neighbours import Neighbours
from ebformula.numerics.arrays import Array, Indices
from ebformula.numerics.columns import Coordinates
from ebformula.shared.ar1 import Ar1
from ebformula.shared.car import Car
from ebformula.shared.groups import GroupEffects
from ebformula.shared.sar import Sar
from ebformula.shared.term import SharedTerm

MAX_EFFECTS = 10  # correlated ones within a group
MAX_CROSSED = 3_000  # groups in the smaller of two terms that cross

Rows = slice | Indices


@dataclass(eq=False)
class TermReader(ABC):
    """One term. The first call of `read` is for the fitted rows."""

    groups: list[Expression]
    coders: list[Coder] = field(default_factory=list, init=False)
    nodes: pd.Index = field(init=False)  # the labels of its fitted effects

    @property
    def columns(self) -> list[str]:
        """The columns of the data that are used."""
        return [name for each in self.groups for name in each.columns]

    @property
    def designs(self) -> list[Design]:
        """Any covariates that it has."""
        return []

    @property
    def operands(self) -> list[Expression]:
        """What it reads as numbers, besides covariates."""
        return []

    @property
    def free_labels(self) -> list[Expression]:
        """Its groups, unless they are checked against a list of the known ones."""
        return self.groups

    @property
    def label(self) -> str:
        """Its groups, as they were written."""
        return ":".join(each.label for each in self.groups)

    @abstractmethod
    def read(self, frame: Frame, rows: Rows, fitting: bool) -> SharedTerm:
        """The term for these rows."""

    def _labels(self, frame: Frame, rows: Rows) -> list[pd.Index]:
        found = []
        for each in self.groups:
            value = each.evaluate({name: frame[name].take(rows) for name in each.columns})
            value = value.data if isinstance(value, Categories) else value
            labels = as_labels(
                value if isinstance(value, Column) else normalise(as_series(value, each.label))
            )
            if len(labels) != len(frame.index[rows]):
                raise InputError(f"{each.label!r} must give a label for each row.")
            refuse(
                labels.isna(),
                frame.index[rows],
                f"{each.label!r} is undefined",
                "Give every row a label.",
            )
            found.append(labels.rename(each.label))
        return found

    def _codes(self, frame: Frame, rows: Rows, fitting: bool) -> tuple[Indices, list[pd.Index]]:
        """A code for each combination of labels and, if fitting, the labels of each code."""
        columns, coders = self._labels(frame, rows), iter(self.coders)

        def coded(labels: pd.Index) -> Indices:
            if fitting:
                self.coders.append(Coder.of(labels))
                check_groups(self.coders[-1].known, str(labels.name))
            return next(coders)(labels)

        codes = coded(columns[0]) if columns else np.zeros(len(frame.index[rows]), dtype=int)
        for labels in columns[1:]:
            codes = coded(pd.Index(codes.astype(np.int64) * 2**31 + coded(labels)))
        first = np.zeros(codes.max() + 1, dtype=int)
        first[codes] = np.arange(len(codes))
        return codes, [labels[first] for labels in columns]


@dataclass(eq=False)
class _Groups(TermReader):
    design: Design
    whitener: tuple[tuple[float, ...], ...] = ()

    @property
    def columns(self) -> list[str]:
        return [*super().columns, *self.design.columns]

    @property
    def designs(self) -> list[Design]:
        return [self.design]

    def read(self, frame: Frame, rows: Rows, fitting: bool) -> SharedTerm:
        codes, levels = self._codes(frame, rows, fitting)
        values = self.design.fit(frame, rows)[0] if fitting else self.design.apply(frame, rows)[0]
        if fitting:
            self._check(codes, values)
            self.nodes, self.whitener = _index(levels), GroupEffects.whitener_of(values)
        return GroupEffects(self.label, codes, values, tuple(self.design.names), self.whitener)

    def _check(self, codes: Indices, values: Array) -> None:
        if not codes.any():
            raise InputError(
                f"{self.label!r} has one group only among the fitted rows, so no variance between "
                "groups can be estimated. Remove the term."
            )
        if self.design.offsets or not 0 < values.shape[1] <= MAX_EFFECTS:
            raise InputError(
                f"The effects within {self.label!r} need 1 to {MAX_EFFECTS} columns, and no "
                f"offset; there are {values.shape[1]}. For a factor with many levels, write "
                f"(1|{self.label}:factor)."
            )
        if len(Coordinates.orthonormal(values).kept) < values.shape[1]:
            raise InputError(
                f"The effects within {self.label!r} have collinear columns. Drop some."
            )


@dataclass(eq=False)
class _Map(TermReader):
    kind: str
    neighbours: Neighbours = field(init=False)

    @property
    def free_labels(self) -> list[Expression]:
        return []

    def read(self, frame: Frame, rows: Rows, fitting: bool) -> SharedTerm:
        self.nodes = self.neighbours.labels.rename(self.label)
        places = self.neighbours.places(self._labels(frame, rows)[0], self.label, frame.index[rows])
        if fitting and np.ptp(places) == 0:
            raise InputError(
                f"{self.label!r} has one area only among the fitted rows. Remove the term."
            )
        return (Sar if self.kind == "sar" else Car)(
            f"{self.kind}({self.label})", places, self.neighbours.matrix
        )


@dataclass(eq=False)
class _Series(TermReader):
    time: Expression

    @property
    def columns(self) -> list[str]:
        return [*super().columns, *self.time.columns]

    @property
    def operands(self) -> list[Expression]:
        return [self.time]

    def read(self, frame: Frame, rows: Rows, fitting: bool) -> SharedTerm:
        time, name = read_numbers(self.time, frame)[rows], self.time.label
        remedy = "Count the periods, as in 12*year + month."
        bad = ~((time == time.round()) & (np.abs(time) < 1e9))
        refuse(bad, frame.index[rows], f"The time {name!r} is not a whole number below 1e9", remedy)
        codes, levels = self._codes(frame, rows, fitting)
        term = Ar1(
            f"ar1({'|'.join(filter(None, [name, self.label]))})",
            np.column_stack([codes, time.astype(int)]),
        )
        if fitting:
            if not term.has_lags:
                raise InputError(
                    f"{term.name} needs a series with two times among the fitted rows. Remove it."
                )
            series, times = term.cells[0].T
            self.nodes = _index([*(each[series] for each in levels), pd.Index(times, name=name)])
        return term


def _index(levels: list[pd.Index]) -> pd.Index:
    return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)


def term_reader(spelling: Spelling, frame: Frame, caller: Mapping[str, Any]) -> TermReader:
    """The reader of a spelling. W is read now, so later changes to it cannot reach the model."""
    groups = [Expression.parse(text, frame, caller) for text in spelling.groups]
    if constant := [each.label for each in groups if not each.columns]:
        raise InputError(
            f"{constant[0]!r} must be a column that labels the groups, as in (1|state)."
        )
    if spelling.kind == "":
        return _Groups(groups, Design.parse(spelling.argument, frame, caller, ()))
    if spelling.kind == "ar1":
        return _Series(groups, Expression.parse(spelling.argument, frame, caller))
    form = f"{spelling.kind}(area, W), with W a variable"
    W = from_caller(spelling.argument, caller, "the neighbours", form)
    reader = _Map(groups, spelling.kind)
    labelled = np.flatnonzero(~np.any([frame[name].missing() for name in reader.columns], axis=0))
    if not len(labelled):
        raise InputError(f"{reader.label!r} is missing in every row.")
    areas = reader._labels(frame, labelled)[0].unique().sort_values()
    reader.neighbours = Neighbours.read(W, areas, reader.label)
    return reader


def check_together(terms: tuple[SharedTerm, ...]) -> None:
    """Refuse a repeated term, and two large ones that cross, whose factor would be dense."""
    names = pd.Index([parameter.name for term in terms for parameter in term.parameters])
    if not names.is_unique:
        raise InputError(f"The formula has {names[names.duplicated()][0]!r} twice. Remove one.")
    for pair in combinations(terms, 2):
        first, second = (term.labels.reshape(len(term.labels), -1)[:, 0] for term in pair)
        sizes = [np.count_nonzero(np.bincount(codes)) for codes in (first, second)]
        if min(sizes) > MAX_CROSSED and len(
            pd.unique(first * (second.max() + 1) + second)
        ) > 1.1 * max(sizes):
            raise InputError(
                f"{pair[0].name} and {pair[1].name} are crossed, with {sizes[0]:,} and "
                f"{sizes[1]:,} groups. Memory sets a limit of {MAX_CROSSED:,} for the smaller. "
                "Merge groups."
            )

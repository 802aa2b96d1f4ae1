"""Python expressions over a frame's columns, with everything else that they use frozen."""

import ast
import inspect
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.formula.functions import FUNCTIONS, Categories
from ebformula.formula.memory import MEMORY, with_memory
from ebformula.formula.names import Resolver, freeze
from ebformula.formula.syntax import alias, restore
from ebformula.inputs.columns import Column
from ebformula.inputs.frame import Frame

_PROBE_ROWS = 100


@dataclass(frozen=True, eq=False)
class Expression:
    """One expression, which gives the same answer whatever its caller later changes."""

    label: str  # as the user would write it
    columns: tuple[str, ...]
    code: str | None  # None if it is just a column
    frozen: bytes | None = None  # the caller's functions and constants, pickled by value
    may_recode: bool = False  # whether it compares, or calls a function that might
    state: dict[int, Any] = field(default_factory=dict)  # knots and centres, set on first use
    probe: dict[str, Column] = field(default_factory=dict)  # some rows from that first use

    @classmethod
    def parse(cls, text: str, frame: Frame, caller: Mapping[str, Any]) -> "Expression":
        """Tell columns from functions and constants. A name on its own must be a column."""
        label = restore(text)
        if label in frame.names and (label != text or not _is_literal(text)):
            return cls(label, (label,), None)
        try:
            tree = ast.parse(text, mode="eval")
        except (SyntaxError, ValueError) as error:
            if frame.near_miss(label):
                raise frame.missing(label) from error
            raise InputError(
                f"Cannot read {label!r} as arithmetic. Write a name that has spaces or "
                "punctuation, or is a Python keyword, in backticks: `my column`."
            ) from error
        resolver = Resolver(tree, frame, caller)
        code = ast.unparse(resolver.visit(tree))
        may_recode = any(isinstance(node, ast.Compare) for node in ast.walk(tree)) or any(
            map(inspect.isfunction, resolver.borrowed.values())
        )
        frozen = freeze(resolver.borrowed, label)
        return cls(label, tuple(resolver.columns), code, frozen, may_recode)

    def unused(self) -> "Expression":
        """A copy to try out, which fixes no knots or centres of this one."""
        return replace(self, state={}, probe={})

    @cached_property
    def _borrowed(self) -> dict[str, Any]:
        return pickle.loads(self.frozen) if self.frozen else {}

    @cached_property
    def _compiled(self) -> CodeType:
        return with_memory(self.code or "", FUNCTIONS | self._borrowed)

    def __getstate__(self) -> dict[str, Any]:
        return {k: x for k, x in self.__dict__.items() if k not in ("_borrowed", "_compiled")}

    def evaluate(self, columns: Mapping[str, Column]) -> Any:
        """The value, given each of its columns. Later calls must agree with the first."""
        if self.code is None:
            return columns[self.columns[0]]
        if self.probe and not self._is_row_wise:
            raise InputError(
                f"{self.label!r} depends on the other rows, so it would mean something else for "
                "rows that were not fitted. center(x) and scale(x) remember the fitted rows, "
                "unless they are inside a lambda, a loop or a function of your own. Write one in "
                "the formula itself, or compute the term as a column of the data."
            )
        if not self.probe:
            for name in self.columns:
                n = len(columns[name].values)
                self.probe[name] = columns[name].take(np.arange(0, n, n // _PROBE_ROWS + 1))
        return self._run(columns)

    @cached_property
    def _is_row_wise(self) -> bool:
        """Whether the value of a row is the same whichever rows come with it."""
        n = len(self.probe[self.columns[0]].values)
        whole = _as_table(self._run(self.probe), n)
        for rows in (np.arange(n // 2 + 1), np.arange(n - 1, n // 2 - 1, -1)):
            part = self._run({name: column.take(rows) for name, column in self.probe.items()})
            found, expected = _as_table(part, len(rows)), whole[rows]
            if found.shape != expected.shape or not _same(found, expected):
                return False
        return True

    def _run(self, columns: Mapping[str, Column]) -> Any:
        # Copies, since a user's function may write to its argument.
        series = {alias(name): pd.Series(columns[name].values, copy=True) for name in self.columns}
        try:
            # Values that are not finite are reported afterwards, with their rows.
            with np.errstate(all="ignore"):
                # As globals, since a lambda or a comprehension cannot see the locals of `eval`.
                scope = FUNCTIONS | self._borrowed | series | {MEMORY: self.state}
                return eval(self._compiled, scope)
        except Exception as error:
            others = [name for name in self.columns if not columns[name].is_numeric]
            hint = (
                f" Column {others[0]!r} does not hold numbers; convert it first." if others else ""
            )
            raise InputError(
                f"Cannot evaluate {self.label!r}: {type(error).__name__}: "
                f"{restore(str(error))}.{hint}"
            ) from error


def _as_table(value: Any, n: int) -> Any:
    """Any term's value as an array with n rows."""
    value = value.data if isinstance(value, Categories) else value
    table = np.column_stack(list(value.values())) if isinstance(value, dict) else np.asarray(value)
    return table if table.ndim else np.full(n, table)


def _same(found: Any, expected: Any) -> bool:
    if found.dtype.kind in "biuf" and expected.dtype.kind in "biuf":
        return np.allclose(found, expected, rtol=1e-9, atol=1e-300, equal_nan=True)
    return np.array_equal(found.astype(str), expected.astype(str))


def _is_literal(text: str) -> bool:
    return text.replace(".", "", 1).isdigit()


def from_caller(text: str, caller: Mapping[str, Any], what: str, form: str) -> Any:
    """A value that is not a column, such as a matrix, from where the model is built."""
    try:
        return eval(text, dict(caller))
    except Exception as error:
        raise InputError(
            f"Cannot find {what} {restore(text)!r} where the model is built: {error}. Write {form}."
        ) from error

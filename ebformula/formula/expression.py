"""Python expressions over a frame's columns, with everything else that they use frozen."""

import ast
import builtins
import pickle
import unicodedata
import warnings
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.stateful_transforms import stateful_eval

from ebformula.errors import InputError, user_frame
from ebformula.formula.columns import Column
from ebformula.formula.frame import Frame
from ebformula.formula.functions import FUNCTIONS
from ebformula.formula.syntax import alias, restore


@dataclass(frozen=True, eq=False)
class Expression:
    """One expression, which gives the same answer whatever its caller later changes."""

    label: str  # as the user would write it
    columns: tuple[str, ...]
    code: str | None  # None if it is just a column
    frozen: bytes | None = None  # the caller's functions and constants, pickled by value
    state: dict[str, Any] = field(default_factory=dict)  # knots and centres, set on first use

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
                f"Cannot read {label!r} as arithmetic. Write a name that has spaces or punctuation, "
                "or is a Python keyword, in backticks: `my column`."
            ) from error
        resolver = _Resolver(tree, frame, caller)
        code = ast.unparse(resolver.visit(tree))
        return cls(label, tuple(resolver.columns), code, _freeze(resolver.borrowed, label))

    @cached_property
    def _borrowed(self) -> dict[str, Any]:
        return pickle.loads(self.frozen) if self.frozen else {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_borrowed"}

    def evaluate(self, columns: Mapping[str, Column]) -> Any:
        """The value, given each of its columns."""
        if self.code is None:
            return columns[self.columns[0]]
        # Copies, since a user's function may write to its argument.
        series = {alias(name): pd.Series(columns[name].values, copy=True) for name in self.columns}
        try:
            # Values that are not finite are reported afterwards, with their rows.
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                return stateful_eval(
                    self.code, FUNCTIONS | self._borrowed | series, {}, self.state, None
                )
        except Exception as error:
            others = [name for name in self.columns if not columns[name].is_numeric]
            hint = (
                f" Column {others[0]!r} does not hold numbers; convert it first." if others else ""
            )
            raise InputError(
                f"Cannot evaluate {self.label!r}: {type(error).__name__}: {restore(str(error))}.{hint}"
            ) from error


def caller_names() -> Mapping[str, Any]:
    """The names in scope where the user called into the package."""
    frame = user_frame()[0]
    return ChainMap(dict(frame.f_locals), frame.f_globals)


class _Resolver(ast.NodeTransformer):
    """Renames columns to their aliases, and collects what must come from the caller."""

    def __init__(self, tree: ast.Expression, frame: Frame, caller: Mapping[str, Any]) -> None:
        self.frame, self.caller, self.whole = frame, caller, tree.body
        self.columns: dict[str, None] = {}
        self.borrowed: dict[str, Any] = {}
        # Python normalises identifiers, so that µ is read as μ.
        self.spellings = {unicodedata.normalize("NFKC", name): name for name in frame.names}
        nodes = list(ast.walk(tree))
        self.called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        self.settings = {id(node.value) for node in nodes if isinstance(node, ast.keyword)}
        self.owners = {id(node.value) for node in nodes if isinstance(node, ast.Attribute)}
        self.local = {node.arg for node in nodes if isinstance(node, ast.arg)} | {
            node.id
            for node in nodes
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        dotted = ast.unparse(node)
        if dotted in self.spellings and id(node) not in self.called:
            return self._column(dotted)
        if node is self.whole and self.frame.near_miss(dotted):
            raise self.frame.missing(dotted)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        name, called = restore(node.id), id(node) in self.called
        if node.id in self.local:
            return node
        if not called and (name in self.frame.names or name in self.spellings):
            return self._column(name)
        if node is self.whole or name != node.id:
            raise self.frame.missing(name)
        used_as_value = not called and id(node) not in self.owners
        if name in self.caller and (
            name not in FUNCTIONS or _overrides(name, self.caller[name], called)
        ):
            self._borrow(node, called)
        elif name not in FUNCTIONS and not hasattr(builtins, name):
            if called:
                raise InputError(
                    f"The formula calls {name}(), which is not defined. Import it first."
                )
            raise self.frame.missing(name)
        elif used_as_value and self.frame.near_miss(name):
            raise self.frame.missing(name)
        return node

    def _column(self, name: str) -> ast.Name:
        name = name if name in self.frame.names else self.spellings[name]
        self.columns[name] = None
        return ast.Name(alias(name), ast.Load())

    def _borrow(self, node: ast.Name, called: bool) -> None:
        value = self.caller[node.id]
        if not called and id(node) not in self.settings:
            listed = isinstance(value, list | tuple) or np.ndim(getattr(value, "shape", 0)) > 0
            per_row = listed and np.ndim(value) > 0 and len(value) == len(self.frame)
            if per_row or self.frame.near_miss(node.id):
                advice = "A variable of that name exists, but values for each row must be columns."
                raise self.frame.missing(node.id, advice)
        self.borrowed[node.id] = value


def _overrides(name: str, value: Any, called: bool) -> bool:
    """Whether the caller's name wins over ours: a constant `scale` does, as a value only.

    An imported `C` or `log` would not remember levels or take arrays, so only a function that the
    caller wrote replaces one of ours.
    """
    if not called:
        return not callable(value)
    module = getattr(value, "__module__", None) or ""
    return callable(value) and hasattr(value, "__code__") and not module.startswith(_LIBRARIES)


_LIBRARIES = ("formulaic", "patsy", "sklearn", "numpy", "scipy")


def _is_literal(text: str) -> bool:
    return text.replace(".", "", 1).isdigit()


def _freeze(borrowed: dict[str, Any], label: str) -> bytes | None:
    if not borrowed:
        return None
    import cloudpickle

    try:
        return cloudpickle.dumps(borrowed)
    except Exception as error:
        raise InputError(
            f"{label!r} uses {', '.join(borrowed)}, which cannot be copied for later predictions "
            f"({error}). Compute the term as a column of the data."
        ) from error

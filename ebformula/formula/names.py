"""What each name in an expression refers to: a column, one of our functions, or the caller's."""

import ast
import builtins
import unicodedata
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from ebformula.errors import InputError, user_frame
from ebformula.formula.functions import FUNCTIONS
from ebformula.formula.syntax import alias, restore
from ebformula.inputs.frame import Frame

_LIBRARIES = ("formulaic", "patsy", "sklearn", "numpy", "scipy")


def caller_names() -> Mapping[str, Any]:
    """The names in scope where the user called into the package."""
    frame = user_frame()[0]
    return ChainMap(dict(frame.f_locals), frame.f_globals)


class Resolver(ast.NodeTransformer):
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
            listed = isinstance(value, list | tuple)
            shape = (len(value),) if listed else getattr(value, "shape", ())
            per_row = isinstance(shape, tuple) and shape[:1] == (len(self.frame),)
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


def freeze(borrowed: dict[str, Any], label: str) -> bytes | None:
    """Pickle the caller's functions and constants by value."""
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

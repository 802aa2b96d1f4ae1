"""Giving each call of `scale`, `bs` and their kind a place to keep what it learns."""

import ast
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

MEMORY = "_memory_"  # the name of that place while an expression runs

# A call inside these may run many times on different values, so it has no one thing to remember.
_REPEATING = ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def with_memory(code: str, scope: Mapping[str, Any]) -> CodeType:
    """The code, compiled so that each call of a stateful transform gets a state of its own.

    formulaic's evaluator files states by their text, and so gives none to a call that is repeated.
    """
    tree = ast.parse(code, mode="eval")
    calls = [call for call in _calls(tree) if _is_stateful(_look_up(call.func, scope))]
    for k, call in enumerate(calls):
        state = ast.parse(f"{MEMORY}.setdefault({k}, {{}})", mode="eval").body
        call.keywords.append(ast.keyword("_state", state))
    return compile(ast.fix_missing_locations(tree), "<formula>", "eval")


def _calls(node: ast.AST) -> Iterator[ast.Call]:
    if isinstance(node, ast.Call):
        yield node
    if not isinstance(node, _REPEATING):
        for child in ast.iter_child_nodes(node):
            yield from _calls(child)


def _look_up(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    """What a name, or a dotted one, refers to."""
    if isinstance(node, ast.Attribute):
        return getattr(_look_up(node.value, scope), node.attr, None)
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def _is_stateful(function: Any) -> bool:
    return getattr(function, "__is_stateful_transform__", False)

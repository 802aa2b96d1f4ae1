"""The part of a formula after the bar: which spelling it is, and its arguments."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ebformula.errors import InputError
from ebformula.formula.expression import Expression, from_caller
from ebformula.formula.syntax import restore
from ebformula.inputs.frame import Frame
from ebformula.inputs.responses.covariance import Covariance

# Each spelling's required and optional arguments, and the form that errors show.
_SPELLINGS = {
    "known": (["se"], [], "known(se)"),
    "estimated": (["se", "n"], ["df"], "estimated(se, n) or estimated(se, n, df=d)"),
    "trials": (["trials"], ["population"], "trials(n) or trials(n, population=N)"),
    "neff": (["neff"], ["population"], "neff(n) or neff(n, population=N)"),
    "exposure": (["exposure"], [], "exposure(E)"),
    "cov": (["V"], [], "cov(V)"),
}


@dataclass(frozen=True, eq=False)
class ErrorPart:
    """An expression for each argument, named as the array interface names it."""

    arguments: dict[str, Expression]
    known: bool = False
    covariance: Covariance | None = None

    @classmethod
    def parse(cls, text: str, frame: Frame, caller: Mapping[str, Any]) -> "ErrorPart":
        """Anything but a call of one of the spellings is arithmetic for a standard error."""

        def read(source: str) -> Expression:
            return Expression.parse(source, frame, caller)

        try:
            tree = ast.parse(text, mode="eval").body
        except (SyntaxError, ValueError):
            return cls({"se": read(text)})
        if isinstance(tree, ast.Call) and (name := ast.unparse(tree.func)) in _SPELLINGS:
            found = _bind(tree, name, text)
            if name == "cov":
                V = from_caller(found["V"], caller, "the covariance", "cov(V), with V a variable")
                return cls({}, covariance=Covariance.read(V, restore(found["V"])))
            return cls({key: read(source) for key, source in found.items()}, name == "known")
        se = read(text)
        if (parts := _over_root(tree)) is not None:
            # In brackets after a sign, a constant of the caller's is not mistaken for a column.
            top, size = (f"+({ast.unparse(part)})" for part in parts)
            if read(top).columns and read(size).columns:
                return cls({"se": se, "n": read(ast.unparse(parts[1]))})
        return cls({"se": se})

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the data that are used."""
        return tuple({name: 0 for each in self.arguments.values() for name in each.columns})


def _bind(call: ast.Call, name: str, text: str) -> dict[str, str]:
    """Each argument's text."""
    required, optional, form = _SPELLINGS[name]
    order = required + optional
    given = dict(zip(order, call.args, strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    count = len(call.args) + len(call.keywords)
    if len(given) < count or not {*required} <= {*given} <= {*order}:
        raise InputError(f"Cannot read {restore(text)!r}. Write {form}.")
    return {key: ast.get_source_segment(text, given[key]) or "" for key in order if key in given}


def _over_root(tree: ast.expr) -> tuple[ast.expr, ast.expr] | None:
    """The a and n of a/sqrt(n) or sqrt(a/n), where n is a name."""
    inside = _radicand(tree)
    quotient = inside or tree
    if not (isinstance(quotient, ast.BinOp) and isinstance(quotient.op, ast.Div)):
        return None
    size = quotient.right if inside else _radicand(quotient.right)
    return (quotient.left, size) if isinstance(size, ast.Name | ast.Attribute) else None


def _radicand(tree: ast.expr) -> ast.expr | None:
    """The x of sqrt(x), np.sqrt(x) or x**0.5."""
    match tree:
        case ast.Call(ast.Name("sqrt") | ast.Attribute(attr="sqrt"), [x], []):
            return x
        case ast.BinOp(x, ast.Pow(), ast.Constant(0.5)):
            return x
    return None

"""Reading the middle of a formula into formulaic's terms."""

from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import Any

from formulaic import SimpleFormula
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import Term, Token

from ebformula.errors import InputError
from ebformula.formula.expression import Expression
from ebformula.formula.syntax import alias, restore, tokens
from ebformula.inputs.frame import Frame

_PARSER = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.NONE)


def read_terms(
    text: str, frame: Frame, caller: Mapping[str, Any], taken: Collection[str]
) -> list[Term]:
    """The terms, with any dot written out."""
    try:
        found = tokens(text)
        for base, power in pairwise(found):
            if power.token.startswith("**") and base.kind in (Token.Kind.NAME, Token.Kind.PYTHON):
                name = restore(base.token)
                raise InputError(
                    f"A power outside I() crosses terms, so it would leave {name} unchanged. "
                    f"Write I({name}**2)."
                )
        if any(token.token == "." for token in found):
            text = _expand_dot(found, frame, caller, taken)
        return list(SimpleFormula(_PARSER.get_terms(text).root))
    except InputError:
        raise
    except Exception as error:
        reason = restore(str(error).split("\n")[0])
        raise InputError(
            f"Cannot read the covariates {restore(text)!r}: {reason} Arithmetic goes inside I(), "
            "and a name with spaces or punctuation in backticks: `my column`."
        ) from error


def _expand_dot(
    found: list[Token], frame: Frame, caller: Mapping[str, Any], taken: Collection[str]
) -> str:
    """Write out the other columns, spelled as the formula spells those that it names."""
    spelled = {
        restore(token.token): token.token for token in found if token.kind is Token.Kind.NAME
    }
    offsets = [token.token for token in found if token.token.startswith("offset(")]
    known = {name for text in offsets for name in Expression.parse(text, frame, caller).columns}
    others = [
        spelled.get(name, alias(name)) for name in frame.variables if name not in {*taken, *known}
    ]
    if not others:
        raise InputError(
            "The dot stands for the other columns, and there are none. Write z ~ 1 | se."
        )
    words = [f"{{{t.token}}}" if t.kind is Token.Kind.PYTHON else t.token for t in found]
    return " ".join(f"({' + '.join(others)})" if word == "." else word for word in words)

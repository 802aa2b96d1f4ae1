"""The outline of a formula: `response ~ covariates | standard error`."""

import re
from dataclasses import dataclass
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

from ebformula.errors import InputError

_FORM = 'Write response ~ covariates | standard error, as in "z ~ x1 + x2 | se" or "z ~ 1 | se".'
_QUOTED = re.compile(r"""`([^`]+)`|\bQ\(\s*(?:"([^"]*)"|'([^']*)')\s*\)|("[^"]*"|'[^']*')|\^""")
_ALIAS = re.compile(r"_q([0-9a-f]+)_")


def protect(text: str) -> str:
    """Turn quoted names into plain identifiers, and ^ into the power that users mean by it."""

    def rewrite(match: re.Match[str]) -> str:
        name = match[1] or match[2] or match[3]
        return alias(name) if name else match[4] or "**"

    return _QUOTED.sub(rewrite, text)


def alias(name: str) -> str:
    """An identifier that spells any column name."""
    return f"_q{name.encode().hex()}_"


def restore(text: str, quote: str = "`") -> str:
    """Put the names back, quoted unless the text is just one name."""
    if bare := _ALIAS.fullmatch(text):
        return bytes.fromhex(bare[1]).decode()
    return _ALIAS.sub(lambda match: quote + bytes.fromhex(match[1]).decode() + quote, text)


@dataclass(frozen=True)
class Outline:
    """The three parts of a formula, each protected. A part that is not there is None."""

    response: str | None
    covariates: str
    error: str | None

    @classmethod
    def of(cls, formula: Any, form: str = _FORM, shape: tuple[str, ...] = ("~|",)) -> "Outline":
        """Split at the top-level ~ and |, which must appear as one of the `shape`s says."""
        if not isinstance(formula, str):
            raise InputError(f"The formula must be a string; got {type(formula).__name__}. {form}")
        text = " ".join(protect(formula).splitlines())
        marks = _marks(text, formula, form)
        found = "".join(text[k] for k in marks)
        if found not in shape:
            raise InputError(f"The formula {formula!r} {_fault(found, shape[0])}. {form}")
        parts = [text[a + 1 : b].strip() for a, b in zip([-1, *marks], [*marks, None], strict=True)]
        response = parts.pop(0) if "~" in found else ""
        if not all(parts) or bool(response) == ("" in shape):
            raise InputError(f"The formula {formula!r} has a part empty or out of place. {form}")
        return cls(response or None, parts[0], parts[1] if "|" in found else None)


def tokens(text: str) -> list[Token]:
    """formulaic's tokens."""
    return list(tokenize(text))


def _marks(text: str, formula: str, form: str) -> list[int]:
    """Where the ~ and | stand. Neighbouring operators share a token, so each is searched."""
    try:
        # To formulaic % opens a quotation, but in the arithmetic parts it is a remainder.
        found = tokens(text.replace("%", "*"))
    except FormulaicError as error:
        raise InputError(
            f"The formula {formula!r} has an unclosed bracket or quote. {form}"
        ) from error
    marks, depth = [], 0
    for token in found:
        if token.kind is Token.Kind.CONTEXT:
            depth += 1 if token.token in "([" else -1
        elif token.kind is Token.Kind.OPERATOR and token.source_start is not None:
            span = range(token.source_start, (token.source_end or token.source_start) + 1)
            marks += [k for k in span if text[k] in "~|" and depth == 0]
    if depth:
        raise InputError(f"The formula {formula!r} has an unmatched bracket. {form}")
    return marks


def _fault(found: str, wanted: str) -> str:
    for mark, name in [("~", "~"), ("|", "bar")]:
        if found.count(mark) < wanted.count(mark):
            return f"has no {name}"
        if found.count(mark) > wanted.count(mark):
            return f"has a {name} too many"
    return "has its bar before its ~"

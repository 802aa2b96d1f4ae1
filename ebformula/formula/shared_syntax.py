"""Taking the shared terms out of the middle of a formula."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ebformula.errors import InputError
from ebformula.formula.syntax import restore

_CALL = re.compile(r"(sar|car|ar1|)\s*\((.*)\)", re.DOTALL)
_FORM = (
    "Add each shared term on its own, as in x + (1|state), (1 + x|state), (1|state/county), "
    "car(area, W), sar(area, W) or ar1(year|area)."
)


@dataclass(frozen=True)
class Spelling:
    """One shared term as it was written."""

    kind: str  # "sar", "car", "ar1", or "" for group effects
    argument: str  # W, the time, or the effects within a group
    groups: tuple[str, ...]  # whose combination labels a row


def split_shared(text: str) -> tuple[str, list[Spelling]]:
    """The text that is left for the fixed effects, and the shared terms."""
    fixed, found = "", []
    for sign, piece in _pieces(text, "+-"):
        match = _CALL.fullmatch(piece)
        whole = match is not None and all(
            depth > 0 for _, depth in _depths(piece[match.start(2) - 1 : -1])
        )
        if match and whole and (match[1] or len(_parts(match[2], "|")) > 1):
            if sign == "-":
                raise InputError(f"{restore(piece)} cannot be taken away. {_FORM}")
            found += _spellings(match[1], match[2], piece)
        elif _has_shared(piece):
            raise InputError(f"Cannot read {restore(piece)!r}. {_FORM}")
        else:
            fixed += f" {sign} {piece}"
    return (fixed.strip().removeprefix("+").strip() or "1" if found else text), found


def _has_shared(piece: str) -> bool:
    """Whether a shared term is inside a longer one. A bar inside a call is Python's own."""
    calls: list[bool] = []
    for k, _ in _depths(piece):
        before = piece[:k].rstrip()
        if piece[k] in "([{":
            if re.search(r"(?<![\w.])(sar|car|ar1)$", before):
                return True
            calls.append(piece[k] != "(" or bool(re.search(r"\w$", before)))
        elif piece[k] in ")]}":
            del calls[-1:]
        elif piece[k] in "|~" and not any(calls):
            return True
    return False


def _spellings(kind: str, inside: str, piece: str) -> list[Spelling]:
    parts = _parts(inside, "," if kind in ("sar", "car") else "|")
    if kind == "" and "||" in inside:
        raise InputError(
            f"For effects that are not correlated, write (1|g) + (0 + x|g), not {restore(piece)}."
        )
    if not all(parts) or len(parts) not in ((1, 2) if kind == "ar1" else (2,)):
        raise InputError(f"Cannot read {restore(piece)!r}. {_FORM}")
    if kind in ("sar", "car"):
        return [Spelling(kind, parts[1].removeprefix("W=").strip(), (parts[0],))]
    levels = [_parts(level, ":") for level in _parts(parts[1], "/")] if parts[1:] else [[]]
    if any(len(_parts(name, "+*-")) > 1 or not name for level in levels for name in level) or (
        kind and len(levels) > 1
    ):
        raise InputError(f"Cannot read the groups of {restore(piece)!r}. {_FORM}")
    return [
        Spelling(kind, parts[0], tuple(name for x in levels[: k + 1] for name in x))
        for k in range(len(levels))
    ]


def _depths(text: str) -> Iterator[tuple[int, int]]:
    """Each place outside quotes, with the depth of brackets once it has been read."""
    depth = 0
    for match in re.finditer(r"""'[^']*'|"[^"]*"|.""", text, re.DOTALL):
        if len(match[0]) == 1:
            depth += (match[0] in "([{") - (match[0] in ")]}")
            yield match.start(), depth


def _pieces(text: str, marks: str) -> list[tuple[str, str]]:
    """The text between marks that are outside brackets, each with the mark before it."""
    cuts = [k for k, depth in _depths(text) if depth == 0 and text[k] in marks]
    return [
        (text[a] if a >= 0 else "", text[a + 1 : b].strip())
        for a, b in zip([-1, *cuts], [*cuts, None], strict=True)
    ]


def _parts(text: str, marks: str) -> list[str]:
    return [piece for _, piece in _pieces(text, marks)]

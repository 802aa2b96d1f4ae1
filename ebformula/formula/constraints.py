"""Linear hypotheses about coefficients, written as statsmodels takes them."""

import re
from itertools import pairwise
from typing import Any

import numpy as np

from ebformula.errors import InputError
from ebformula.formula.syntax import alias, restore
from ebformula.inputs.messages import listing
from ebformula.numerics.arrays import Array

_STRIDE = 2.0**200


def read_constraints(hypothesis: Any, names: list[str]) -> tuple[Array, Array]:
    """R and q of Rβ = q, from text such as "x1 = x2, x3 = 0", a matrix R, or a pair (R, q)."""
    if isinstance(hypothesis, list) and all(isinstance(part, str) for part in hypothesis):
        hypothesis = ", ".join(hypothesis)
    try:
        if isinstance(hypothesis, str):
            hypothesis = _from_text(hypothesis, names)
        paired = isinstance(hypothesis, tuple) and len(hypothesis) == 2 and np.ndim(hypothesis[0])
        matrix, target = hypothesis if paired else (hypothesis, 0.0)
        matrix = np.atleast_2d(np.asarray(matrix, dtype=float))
        target = np.broadcast_to(np.asarray(target, dtype=float).ravel(), len(matrix))
    except Exception as error:
        raise InputError(
            f"Cannot read the hypothesis: {restore(str(error))}. The coefficients are "
            f"{listing(names, 10)}."
        ) from error
    if matrix.shape[1:] != (len(names),) or not matrix.any(axis=1).all():
        raise InputError(
            f"Each constraint needs a weight for each of {len(names)} coefficients, not all zero."
        )
    return matrix, target


def _from_text(text: str, names: list[str]) -> tuple[Array, Array]:
    """Each side is arithmetic. Its values at zero and along each axis give its weights."""
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    text = re.sub(rf"(?<![\w.])`?({longest_first})`?(?![\w.])", lambda match: alias(match[1]), text)
    probe = -np.sqrt(np.arange(2, len(names) + 2))  # one more point, to catch what is not linear
    # A long stride keeps a large constant from swallowing the weights' digits.
    points = np.column_stack([np.zeros(len(names)), _STRIDE * np.eye(len(names)), probe])
    scope = dict(zip(map(alias, names), points, strict=True))
    gaps = []
    for constraint in text.split(","):
        with np.errstate(all="ignore"):
            sides = [eval(side, {"__builtins__": {}}, scope) for side in constraint.split("=")]
        gaps += [left - right for left, right in pairwise(sides if sides[1:] else [*sides, 0])]
    values = np.array([np.broadcast_to(gap, len(names) + 2) for gap in gaps], dtype=float)
    constant, matrix = values[:, 0], (values[:, 1:-1] - values[:, :1]) / _STRIDE
    if not (np.isfinite(values).all() and np.allclose(matrix @ probe + constant, values[:, -1])):
        raise ValueError("it is not linear")
    return matrix, -constant

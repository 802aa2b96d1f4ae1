"""Linear hypotheses about coefficients, written as statsmodels takes them."""

import re
from typing import Any

import numpy as np
from formulaic.utils.constraints import LinearConstraints

from ebformula.errors import InputError
from ebformula.formula.messages import listing
from ebformula.formula.syntax import alias, restore
from ebformula.numerics.arrays import Array


def read_constraints(hypothesis: Any, names: list[str]) -> tuple[Array, Array]:
    """R and q of Rβ = q, from text such as "x1 = x2, x3 = 0", a matrix R, or a pair (R, q)."""
    if isinstance(hypothesis, list) and all(isinstance(part, str) for part in hypothesis):
        hypothesis = ", ".join(hypothesis)
    try:
        if isinstance(hypothesis, str):
            longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
            pattern = rf"(?<![\w.])`?({longest_first})`?(?![\w.])"
            hypothesis = re.sub(pattern, lambda match: alias(match[1]), hypothesis)
            parsed = LinearConstraints.from_spec(hypothesis, [alias(name) for name in names])
            hypothesis = parsed.constraint_matrix, parsed.constraint_values
        paired = isinstance(hypothesis, tuple) and len(hypothesis) == 2 and np.ndim(hypothesis[0])
        matrix, target = hypothesis if paired else (hypothesis, 0.0)
        matrix = np.atleast_2d(np.asarray(matrix, dtype=float))
        target = np.broadcast_to(np.asarray(target, dtype=float).ravel(), len(matrix))
    except Exception as error:
        raise InputError(
            f"Cannot read the hypothesis ({restore(str(error).splitlines()[0])}). The coefficients "
            f"are {listing(names, 10)}."
        ) from error
    if matrix.shape[1:] != (len(names),) or not matrix.any(axis=1).all():
        raise InputError(
            f"Each constraint needs a weight for each of {len(names)} coefficients, not all zero."
        )
    return matrix, target

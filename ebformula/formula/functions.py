"""The functions that a formula can call: formulaic's, with R's additions and a safer `bs`."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_transform

from ebformula.numerics.arrays import Mask

# Where `bs` notes the rows that it held at a boundary, so that they get one warning in all.
held_rows: ContextVar[list[Mask]] = ContextVar("held_rows")


@dataclass(frozen=True, eq=False)
class Categories:
    """What `C()` asked for. The design codes it once the fitted rows are known."""

    data: Any
    contrasts: Any = None
    levels: Any = None


@stateful_transform
def bs(x: Any, *args: Any, _state: dict[str, Any], **kwargs: Any) -> Any:
    """A B-spline basis that is held at its boundary, unless told otherwise."""
    x = np.asarray(x, dtype=float)
    if "knots" in _state and "extrapolation" not in kwargs:
        held_rows.get([]).append((x < _state["lower_bound"]) | (x > _state["upper_bound"]))
    # A value that is not finite must give NaN; left alone, it can give zeros.
    finite, settings = np.isfinite(x), {"extrapolation": "clip"} | kwargs
    columns = TRANSFORMS["bs"](np.where(finite, x, np.nan), *args, _state=_state, **settings)
    for column in columns.values():
        column[~finite] = np.nan
    return columns


@stateful_transform
def ns(x: Any, df: int = 1, knots: Any = None, *, _state: dict[str, Any]) -> Any:
    """R's natural cubic spline: `df` columns, knots at quantiles, and linear beyond them."""
    x = np.asarray(x, dtype=float)
    if "ends" not in _state:
        finite = x[np.isfinite(x)]
        inner = np.quantile(finite, np.arange(1, df) / df) if knots is None else knots
        _state["ends"] = np.unique([finite.min(), *inner, finite.max()])
    from scipy.interpolate import CubicSpline

    ends = _state["ends"]
    basis = CubicSpline(ends, np.eye(len(ends))[:, 1:], bc_type="natural")
    inside = np.clip(x, ends[0], ends[-1])
    columns = basis(inside) + basis(inside, 1) * (x - inside)[:, None]
    return {k + 1: column for k, column in enumerate(columns.T)}


FUNCTIONS: dict[str, Any] = TRANSFORMS | {
    **{
        name: getattr(np, name)
        for name in ("sqrt", "abs", "log1p", "sin", "cos", "arcsin", "where")
    },
    "C": Categories,
    "factor": Categories,
    "bs": bs,
    "ns": ns,
    "offset": TRANSFORMS["I"],
}

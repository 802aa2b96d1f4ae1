"""The functions that a formula can call: formulaic's, with R's additions and a safer `bs`."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_transform

from ebformula.inputs.frame import as_series
from ebformula.inputs.labels import as_labels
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


def exp10(x: Any) -> Any:
    """10 to the power x. formulaic's is x to the power 10."""
    return np.power(10.0, x)


def hashed(x: Any, levels: int, contrasts: Any = None) -> Categories:
    """A factor of at most so many levels, to which the labels are sent by a hash of their text."""
    labels = as_labels(as_series(x, "hashed"))
    # Each label on its own, so that 1 is not spelled 1.0 in the company of 1.5.
    text = [str(int(k) if isinstance(k, float) and k.is_integer() else k) for k in labels]
    return Categories(np.asarray(TRANSFORMS["hashed"](text, levels)), contrasts)


FUNCTIONS: dict[str, Any] = TRANSFORMS | {
    **{
        name: getattr(np, name)
        for name in ("sqrt", "abs", "log1p", "sin", "cos", "arcsin", "where")
    },
    "C": Categories,
    "factor": Categories,
    "bs": bs,
    "ns": ns,
    "exp10": exp10,
    "hashed": hashed,
    "offset": TRANSFORMS["I"],
}

"""Phrases for errors and warnings."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.numerics.arrays import Mask


def listing(values: Iterable[Any], most: int = 5) -> str:
    """The first few values, quoted, and a count of the rest."""
    values = list(values)
    shown = ", ".join(repr(x.item() if isinstance(x, np.generic) else x) for x in values[:most])
    return shown + (f" and {len(values) - most:,} more" if len(values) > most else "")


def rows_of(index: pd.Index, which: Mask) -> str:
    """The labels of the first few chosen rows."""
    return ("row " if which.sum() == 1 else "rows ") + listing(index[which])


def refuse(bad: Mask, index: pd.Index, problem: str, remedy: str) -> None:
    """If any rows are bad, name them between the problem and its remedy."""
    if bad.any():
        raise InputError(f"{problem} in {rows_of(index, bad)}. {remedy}")

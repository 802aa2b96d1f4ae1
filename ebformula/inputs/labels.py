"""Labels of groups and areas, and their codes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ebformula.inputs.columns import Column, normalise
from ebformula.numerics.arrays import Indices


def as_labels(values: pd.Series | Column) -> pd.Index:
    """The labels in one form, whatever their dtype: whole numbers as integers, text stripped."""
    column = values if isinstance(values, Column) else normalise(values)
    if column.is_factor and not column.is_text:
        levels = as_labels(column.values.categories.to_series())
        codes = column.values.codes
        return levels[codes].where(codes >= 0)
    if column.is_numeric and np.all(
        (column.values == column.values.round()) & (np.abs(column.values) < 2**53)
    ):
        return pd.Index(column.values.astype(np.int64))
    return pd.Index(np.asarray(column.values))


@dataclass(frozen=True, eq=False)
class Coder:
    """The labels of the fitted rows, in order. Any other label gets a code after theirs."""

    known: pd.Index

    @classmethod
    def of(cls, labels: pd.Index) -> "Coder":
        """Learn these labels."""
        return cls(labels.unique().sort_values())

    def __call__(self, labels: pd.Index) -> Indices:
        """Each label's code."""
        codes = self.known.get_indexer(labels)
        if (new := codes < 0).any():
            codes[new] = len(self.known) + labels[new].factorize(sort=True)[0]
        return codes

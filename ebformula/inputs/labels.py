"""Labels of groups and areas, and their codes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.inputs.columns import Column, normalise
from ebformula.inputs.messages import listing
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


def locate(known: pd.Index, labels: pd.Index, what: str) -> Indices:
    """Each label's place among the `known` ones, whatever their dtypes; −1 if it has none."""
    if known.nlevels == labels.nlevels == 1:
        known, labels = as_labels(known.to_series()), as_labels(labels.to_series())
    if not known.is_unique:
        raise InputError(
            f"The labels of {what} repeat ({listing(known[known.duplicated()].unique(), 3)}), so "
            "rows cannot be matched to them. Give each its own."
        )
    return known.get_indexer(labels)

"""Estimates with a covariance matrix: `| cov(V)`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ebformula.error_models.correlated import CorrelatedErrors
from ebformula.errors import InputError
from ebformula.inputs.labels import places_among
from ebformula.inputs.messages import listing, refuse
from ebformula.inputs.missing_codes import Screen, Suspect
from ebformula.inputs.responses.standard_errors import StandardErrors
from ebformula.inputs.square import column_order, in_pandas, square_values
from ebformula.layout import Observations
from ebformula.numerics.arrays import Array, Indices, Mask, Matrix
from ebformula.numerics.spectrum import block_labels

MAX_BLOCK = 5_000
_MOST_ENTRIES = 2 * MAX_BLOCK**2  # in all the blocks
_ROUNDED = 0.1  # a smaller excess in a correlation may be rounding, and is left to the eigenvalues
_LIMIT = (
    f"Memory sets a limit of {MAX_BLOCK:,} rows that are correlated with one another, and of "
    f"{_MOST_ENTRIES:,} entries in all such blocks. Set the correlations between blocks to 0."
)


@dataclass(frozen=True, eq=False)
class Covariance:
    """A copy of V, and any labels of its rows."""

    name: str
    matrix: Matrix
    labels: pd.Index | None
    is_header: bool = False  # the labels are only a header, which may be a library's default

    @classmethod
    def read(cls, V: Any, name: str) -> "Covariance":
        """From an array, a sparse array or a frame."""
        labels, is_header = None, False
        if hasattr(V, "columns") or isinstance(V, Mapping):
            table, has_index = in_pandas(V)
            _check_square(table.shape, name)
            is_header = not has_index
            labels = table.columns if is_header else table.index
            V = square_values(table if is_header else _in_row_order(table, name), name)
        elif not sparse.issparse(V):
            try:
                V = np.ma.filled(np.ma.asarray(V, dtype=float), np.nan)
            except (TypeError, ValueError) as error:
                raise InputError(f"{name} must hold numbers: {error}.") from error
        _check_square(V.shape, name)
        if (V.nnz if sparse.issparse(V) else np.count_nonzero(V)) > _MOST_ENTRIES:
            raise InputError(f"{name} has too many entries. {_LIMIT}")
        return cls(name, sparse.csr_array(V, dtype=float, copy=True), labels, is_header)

    def places(self, index: pd.Index, needed: Mask) -> Indices:
        """Each row's place in V: by label if it has any, and otherwise by position. −1 for none."""
        size, labels = self.matrix.shape[0], self.labels
        if labels is not None and labels.is_unique:
            places = places_among(index, labels) if self.is_header else labels.get_indexer(index)
            lacking = needed & (places < 0)
            unlabelled = _is_default(labels) or (
                self.is_header and (_is_default(index) or (places < 0).all())
            )
            if not (lacking.any() and unlabelled and size == len(index)):
                remedy = (
                    f"Its labels are {listing(labels, 3)}. Make those the data's index, or pass "
                    f"{self.name}.to_numpy() if its rows are in the data's order."
                )
                refuse(lacking, index, f"{self.name} lacks the index label", remedy)
                repeated = np.zeros(len(index), dtype=bool)
                repeated[needed] = index[needed].duplicated()
                refuse(repeated, index, "The index label is repeated", remedy)
                return places
        elif labels is not None and not labels.equals(index):
            raise InputError(
                f"{self.name} repeats the labels {listing(labels[labels.duplicated()].unique())}, "
                "and they are not the data's index. Give each row its own, or pass an array."
            )
        if size != len(index):
            raise InputError(
                f"{self.name} has {size:,} rows and no labels, but the data have {len(index):,}. "
                "Give it a row for each, or make it a frame that is labelled as the data are."
            )
        return np.arange(size)


def _check_square(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InputError(
            f"{name} must be a square matrix, with a row for each row of the data; got shape "
            f"{shape}. For variances alone, write sqrt(v)."
        )


def _is_default(labels: pd.Index) -> bool:
    return labels.equals(pd.RangeIndex(len(labels)))


def _in_row_order(V: pd.DataFrame, name: str) -> pd.DataFrame:
    if (order := column_order(V)) is None:
        raise InputError(
            f"{name} needs the same labels on its rows ({listing(V.index, 3)}) and its columns "
            f"({listing(V.columns, 3)}). To go by position, pass {name}.to_numpy()."
        )
    return V.iloc[:, order]


@dataclass(frozen=True, kw_only=True)
class WithCovariance(StandardErrors):
    """The standard errors are the roots of V's diagonal."""

    V: Covariance

    @property
    def error_name(self) -> str:
        """V's."""
        return self.V.name

    def check(self, observed: Observations, rows: slice | Indices, index: pd.Index) -> None:
        """Errors that rows share make no scatter, so its size says nothing of V's."""

    def observe(self, z: Array, given: Mapping[str, Array], index: pd.Index) -> Observations:
        """V is not read in the rows that have no z."""
        if not (has_z := ~np.isnan(z)).any():
            return super().observe(z, {"se": z}, index)
        places, name = self.V.places(index, has_z), self.V.name
        variance = np.where(has_z, self.V.matrix.diagonal()[places], np.nan)
        with Screen.of([Suspect(f"diag({name})", variance)], index):
            refuse(variance < 0, index, f"{name} has a negative variance", "Correct it.")
        observed = super().observe(z, {"se": np.sqrt(variance)}, index)
        rows = np.flatnonzero(observed.variance > 0)
        shape = len(z), self.V.matrix.shape[0]
        choose = sparse.csr_array((variance[rows] ** -0.5, (rows, places[rows])), shape)
        correlation = choose @ self.V.matrix @ choose.T
        holes = ~np.isfinite(correlation.sum(axis=1))
        remedy = "Use 0 for errors that are independent."
        refuse(holes, index, f"{name} has a missing or infinite covariance", remedy)
        skew = (abs(correlation - correlation.T) > 1e-5).sum(axis=1) > 0
        refuse(skew, index, f"{name} is not symmetric", "Give both of its triangles.")
        beyond = (abs(correlation) > 1 + _ROUNDED).sum(axis=1) > 0
        problem = f"{name} is not positive semi-definite: it has a correlation beyond ±1"
        refuse(beyond, index, problem, f"Check for missing-value codes. {remedy}")
        correlation = (correlation + correlation.T) / 2
        correlation.data[np.abs(correlation.data) < 1e-12] = 0
        correlation.eliminate_zeros()
        sizes = np.bincount(block_labels(correlation))
        if sizes.max() > MAX_BLOCK or sizes @ sizes > _MOST_ENTRIES:
            raise InputError(f"{name} has a block of {sizes.max():,} rows. {_LIMIT}")
        return replace(observed, errors=CorrelatedErrors(correlation=correlation))

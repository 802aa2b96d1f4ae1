"""W, in any of the forms that people keep it in, as labelled areas and a sparse matrix."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ebformula.errors import InputError
from ebformula.inputs.columns import as_numbers, normalise
from ebformula.inputs.frame import Frame
from ebformula.inputs.labels import as_labels
from ebformula.inputs.messages import listing, refuse
from ebformula.numerics.arrays import Indices, Matrix

_FORMS = (
    "W must be a libpysal graph or weights object, a dict of neighbours, a table of pairs, or a "
    "square frame or array"
)
_MOST_ISLANDS = 0.2  # of the areas; with more, a table of pairs is for some other map


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The weight of each area's neighbours, with nothing on the diagonal."""

    labels: pd.Index
    matrix: Matrix

    @classmethod
    def read(cls, W: Any, areas: pd.Index, name: str) -> "Neighbours":
        """`areas` are the distinct labels in the data's column `name`."""
        if hasattr(W, "adjacency") and hasattr(W, "unique_ids"):
            first, second, weights = (x for _, x in W.adjacency.reset_index().items())
            return cls._of_pairs(first, second, weights, as_labels(pd.Series(W.unique_ids)))
        if hasattr(W, "neighbors") and hasattr(W, "weights"):
            W = {key: dict(zip(x, W.weights[key], strict=True)) for key, x in W.neighbors.items()}
        if isinstance(W, Mapping):
            return cls._of_mapping(W)
        if isinstance(W, pd.DataFrame) and _is_labelled_square(W):
            labels = as_labels(W.index.to_series())
            order = labels.get_indexer(_column_labels(W))
            return cls._checked(labels, _as_matrix(W.iloc[:, np.argsort(order)].to_numpy()))
        if hasattr(W, "columns"):
            return cls._of_table(Frame(W), areas)
        matrix = W if sparse.issparse(W) else np.asarray(W)
        if matrix.ndim == 2 and matrix.shape[1] == 2 != matrix.shape[0] and not sparse.issparse(W):
            return cls._of_table(Frame(pd.DataFrame(matrix)), areas)
        matrix = _as_matrix(matrix)
        size = matrix.shape[0]
        if areas.dtype.kind not in "iu" or areas.min() < 0 or areas.max() != size - 1:
            raise InputError(
                f"W has {size:,} rows and no labels, so {name!r} must hold its row numbers, 0 to "
                f"{size - 1:,}. It has {len(areas):,} areas, from {listing(areas[:1])} to "
                f"{listing(areas[-1:])}. Check W's size, or give it labels as a frame or a dict."
            )
        return cls._checked(pd.RangeIndex(size), matrix)

    def places(self, areas: pd.Index, name: str, index: pd.Index) -> Indices:
        """Each row's area, as a row of the matrix."""
        places = self.labels.get_indexer(areas)
        problem = (
            f"{name!r} has an area that is not in W ({listing(areas[places < 0].unique(), 3)})"
        )
        remedy = f"W's are {listing(self.labels, 3)}. Add it, with no neighbours if it has none."
        refuse(places < 0, index, problem, remedy)
        return places

    @classmethod
    def _of_mapping(cls, W: Mapping[Any, Any]) -> "Neighbours":
        try:
            own = [x if isinstance(x, Mapping) else dict.fromkeys(x, 1.0) for x in W.values()]
        except TypeError as error:
            raise InputError("Each value in W must list that area's neighbours.") from error
        pairs = [(key, *x) for key, each in zip(W, own, strict=True) for x in each.items()]
        first, second, weights = (x for _, x in pd.DataFrame(pairs, columns=range(3)).items())
        return cls._of_pairs(first, second, weights, as_labels(pd.Series(list(W), dtype=object)))

    @classmethod
    def _of_table(cls, table: Frame, areas: pd.Index) -> "Neighbours":
        """An island has no pair, so the data's other areas are islands if nothing else is amiss."""
        if len(table.names) not in (2, 3):
            raise InputError(
                f"W has {len(table):,} rows and {len(table.names):,} columns. A square frame "
                "needs the same labels on both; a table of pairs has two columns, and perhaps one "
                "of weights."
            )
        first, second, *weights = map(table.raw, table.names)
        listed = as_labels(pd.concat([first, second])).dropna().unique()
        absent = areas[listed.get_indexer(areas) < 0]
        if len(absent) and (
            len(listed) + len(absent) > len(areas) or len(absent) > _MOST_ISLANDS * len(areas)
        ):
            raise InputError(
                f"W has no pair for the areas {listing(absent)}; its own are "
                f"{listing(listed, 3)}. If those are islands, list each as a pair with itself."
            )
        found = cls._of_pairs(first, second, weights[0] if weights else None, listed.append(absent))
        # Pairs that are each listed one way only are meant both ways.
        one_way = not found.matrix.multiply(found.matrix.T).nnz
        return cls(found.labels, found.matrix + found.matrix.T) if one_way else found

    @classmethod
    def _of_pairs(cls, first: Any, second: Any, weights: Any, labels: pd.Index) -> "Neighbours":
        if not len(first):
            raise InputError("W has no neighbours at all. Use (1|area) for independent areas.")
        ends = [as_labels(each) for each in (first, second)]
        if labels.hasnans or not labels.is_unique or ends[0].hasnans or ends[1].hasnans:
            raise InputError("W has a label that is missing or repeated. Give each area its own.")
        rows, columns = map(labels.get_indexer, ends)
        if (columns < 0).any():
            unknown = listing(ends[1][columns < 0].unique())
            raise InputError(
                f"W names the neighbours {unknown}, which are not among its areas. Add them."
            )
        values = (
            np.ones(len(rows))
            if weights is None
            else as_numbers(normalise(weights), "W", weights.index)
        )
        once = ~pd.Index(rows.astype(np.int64) * len(labels) + columns).duplicated()
        shape = len(labels), len(labels)
        return cls._checked(
            labels, sparse.csr_array((values[once], (rows[once], columns[once])), shape)
        )

    @classmethod
    def _checked(cls, labels: pd.Index, matrix: Matrix) -> "Neighbours":
        entries = matrix.tocoo()
        off = (entries.row != entries.col) & (entries.data != 0)
        rows, columns, values = entries.row[off], entries.col[off], entries.data[off]
        if (bad := ~((values > 0) & (values < np.inf))).any():
            raise InputError(
                "W has a weight that is negative, missing or infinite for "
                f"{listing(labels[rows[bad]].unique())}. Use 0 for areas that are not neighbours."
            )
        if not len(values):
            raise InputError("W has no neighbours at all. Use (1|area) for independent areas.")
        place = np.argsort(order := labels.argsort())
        return cls(
            labels[order], sparse.csr_array((values, (place[rows], place[columns])), matrix.shape)
        )


def _column_labels(W: pd.DataFrame) -> pd.Index:
    """A header read from a file is text, even where the index is of numbers."""
    header = W.columns.to_series()
    return as_labels(
        pd.to_numeric(header, errors="coerce") if W.index.dtype.kind in "iuf" else header
    )


def _is_labelled_square(W: pd.DataFrame) -> bool:
    if W.shape[0] != W.shape[1] or not W.index.is_unique:
        return False
    return set(as_labels(W.index.to_series())) == set(_column_labels(W))


def _as_matrix(W: Any) -> Matrix:
    if W.ndim != 2 or W.shape[0] != W.shape[1]:
        raise InputError(f"{_FORMS}; got {'shape ' + str(W.shape) if W.ndim else repr(W.item())}.")
    try:
        return sparse.csr_array(W.astype(float))
    except (TypeError, ValueError) as error:
        raise InputError(f"W must hold numbers: {error}.") from error

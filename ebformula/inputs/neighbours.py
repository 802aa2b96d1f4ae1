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
from ebformula.inputs.labels import (
    as_labels,
    check_groups,
    check_islands,
    label_suspects,
    places_among,
)
from ebformula.inputs.messages import listing, refuse
from ebformula.inputs.missing_codes import Screen, Suspect
from ebformula.inputs.square import axis_labels, column_order, in_pandas, square_values
from ebformula.numerics.arrays import Indices, Matrix

_FORMS = (
    "W must be a libpysal graph or weights object, a dict of neighbours, a table of pairs, or a "
    "square frame or array"
)
_TABLE_WIDTHS = (2, 3)  # a pair, and perhaps its weight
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
            keys = as_labels(pd.Series(list(W), dtype=object))
            is_table = len(W) in _TABLE_WIDTHS and (places_among(keys, areas) < 0).all()
            return cls._of_table(Frame(W), areas) if is_table else cls._of_mapping(W, keys)
        if hasattr(W, "columns"):
            table, has_index = in_pandas(W)
            if has_index and (order := column_order(table)) is not None:
                return cls._of_square(table.index, table.iloc[:, order])
            if has_index or table.shape[0] != table.shape[1]:
                return cls._of_table(Frame(table), areas)
            # A frame without an index has its rows in the order of its header.
            if (places_among(areas, axis_labels(table.columns)) >= 0).any():
                return cls._of_square(table.columns, table)
            if len(table) in _TABLE_WIDTHS:
                return cls._of_table(Frame(table), areas)
            W = square_values(table, "W")
        return cls._of_array(W, areas, name)

    @classmethod
    def _of_square(cls, axis: pd.Index, table: pd.DataFrame) -> "Neighbours":
        labels = _distinct(axis_labels(axis))
        return cls._checked(labels, _as_matrix(square_values(table, "W")))

    @classmethod
    def _of_array(cls, W: Any, areas: pd.Index, name: str) -> "Neighbours":
        try:
            matrix = W if sparse.issparse(W) else np.asarray(W)
        except ValueError as error:
            raise InputError(f"{_FORMS}; got rows of unequal lengths.") from error
        if matrix.ndim == 2 and matrix.shape[1] == 2 != matrix.shape[0] and not sparse.issparse(W):
            return cls._of_table(Frame(pd.DataFrame(matrix)), areas)
        matrix = _as_matrix(matrix)
        size = matrix.shape[0]
        places = places_among(areas, pd.RangeIndex(size))
        if places.min() < 0 or places.max() != size - 1:
            raise InputError(
                f"W has {size:,} rows and no labels, so {name!r} must hold its row numbers, 0 to "
                f"{size - 1:,}. It has {len(areas):,} areas, from {listing(areas[:1])} to "
                f"{listing(areas[-1:])}. Check W's size, or give it labels as a frame or a dict."
            )
        return cls._checked(pd.RangeIndex(size), matrix)

    def places(self, areas: pd.Index, name: str, index: pd.Index) -> Indices:
        """Each row's area, as a row of the matrix."""
        places = places_among(areas, self.labels)
        problem = (
            f"{name!r} has an area that is not in W ({listing(areas[places < 0].unique(), 3)})"
        )
        remedy = f"W's are {listing(self.labels, 3)}. Add it, with no neighbours if it has none."
        refuse(places < 0, index, problem, remedy)
        return places

    @classmethod
    def _of_mapping(cls, W: Mapping[Any, Any], keys: pd.Index) -> "Neighbours":
        try:
            own = [x if isinstance(x, Mapping) else dict.fromkeys(x, 1.0) for x in W.values()]
        except TypeError as error:
            raise InputError("Each value in W must list that area's neighbours.") from error
        pairs = [(key, *x) for key, each in zip(W, own, strict=True) for x in each.items()]
        first, second, weights = (x for _, x in pd.DataFrame(pairs, columns=range(3)).items())
        return cls._of_pairs(first, second, weights, keys)

    @classmethod
    def _of_table(cls, table: Frame, areas: pd.Index) -> "Neighbours":
        """An island has no pair, so the data's other areas are islands if nothing else is amiss."""
        if len(table.names) not in _TABLE_WIDTHS:
            raise InputError(
                f"W has {len(table):,} rows and {len(table.names):,} columns. A square frame "
                "needs the same labels on both; a table of pairs has two columns, and perhaps one "
                "of weights."
            )
        first, second = (_end(table, name) for name in table.names[:2])
        listed = first.unique()
        listed = listed.append(second[places_among(second, listed) < 0].unique())
        absent = areas[places_among(areas, listed) < 0]
        if len(absent) and (
            len(listed) + len(absent) > len(areas) or len(absent) > _MOST_ISLANDS * len(areas)
        ):
            raise InputError(
                f"W has no pair for the areas {listing(absent)}; its own are "
                f"{listing(listed, 3)}. If those are islands, list each as a pair with itself."
            )
        check_islands(absent, listed)
        weights = table.raw(table.names[2]) if table.names[2:] else None
        labels = as_labels(listed.append(absent).to_series())
        found = cls._of_pairs(first.to_series(), second.to_series(), weights, labels)
        # Pairs that are each listed one way only are meant both ways.
        one_way = not found.matrix.multiply(found.matrix.T).nnz
        return cls(found.labels, found.matrix + found.matrix.T) if one_way else found

    @classmethod
    def _of_pairs(cls, first: Any, second: Any, weights: Any, labels: pd.Index) -> "Neighbours":
        if not len(first):
            raise InputError("W has no neighbours at all. Use (1|area) for independent areas.")
        ends = [as_labels(each) for each in (first, second)]
        rows, columns = (places_among(each, _distinct(labels)) for each in ends)
        if (rows < 0).any() or (columns < 0).any():
            unknown = listing(ends[1][columns < 0].append(ends[0][rows < 0]).unique())
            raise InputError(
                f"W names the neighbours {unknown}, which are not among its areas. Add them."
            )
        values = (
            np.ones(len(rows))
            if weights is None
            else as_numbers(normalise(weights), "W", weights.index)
        )
        pairs = pd.DataFrame({"pair": rows.astype(np.int64) * len(labels) + columns, "w": values})
        once = ~pairs["pair"].duplicated().to_numpy()
        if (clash := ~once & ~pairs.duplicated().to_numpy()).any():
            twice = zip(ends[0][clash], ends[1][clash], strict=True)
            raise InputError(f"W gives two weights for the pair {listing(twice)}. Keep one.")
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
        Screen.of([Suspect("W", values)], labels[rows]).report()
        if not len(values):
            raise InputError("W has no neighbours at all. Use (1|area) for independent areas.")
        place = np.argsort(order := labels.argsort())
        return cls(
            labels[order], sparse.csr_array((values, (place[rows], place[columns])), matrix.shape)
        )


def _distinct(labels: pd.Index) -> pd.Index:
    if (bad := labels.isna() | labels.duplicated()).any():
        raise InputError(
            f"W has a label that is missing or repeated: {listing(labels[bad])}. Give each area "
            "its own."
        )
    return labels


def _end(table: Frame, name: str) -> pd.Index:
    """One of the two columns of a table of pairs."""
    with Screen.of(label_suspects(table[name], "W"), table.index):
        problem = f"W has a pair whose {name!r} is missing"
        refuse(table[name].missing(), table.index, problem, "List an island as its own neighbour.")
    labels = as_labels(table[name])
    check_groups(labels.unique(), "W")
    return labels


def _as_matrix(W: Any) -> Matrix:
    if W.ndim != 2 or W.shape[0] != W.shape[1]:
        raise InputError(f"{_FORMS}; got {'shape ' + str(W.shape) if W.ndim else repr(W.item())}.")
    try:
        return sparse.csr_array(W.astype(float))
    except (TypeError, ValueError) as error:
        raise InputError(f"W must hold numbers: {error}.") from error

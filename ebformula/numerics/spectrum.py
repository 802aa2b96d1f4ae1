"""A block-diagonal symmetric matrix, by the eigenvalues and eigenvectors of its blocks."""

from dataclasses import dataclass

import numpy as np

from ebformula.numerics.arrays import Array, Indices, Matrix, transpose


def block_labels(matrix: Matrix) -> Indices:
    """Each row's block: the rows that it is linked to, directly or not."""
    from scipy.sparse.csgraph import connected_components

    return connected_components(matrix, directed=False)[1]


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Blocks of one size m are stacked. A block's eigenvalues rise, and take its rows' places."""

    rows: list[Indices]  # each (k, m)
    vectors: list[Array]  # each (k, m, m)
    values: Array  # (n,)

    @classmethod
    def of(cls, matrix: Matrix) -> "Spectrum":
        """Of a sparse matrix."""
        labels, entries = block_labels(matrix), matrix.tocoo()
        sizes = np.bincount(labels)[labels]
        order, (block, place) = np.lexsort([labels, sizes]), np.empty((2, len(labels)), dtype=int)
        stacks: list[Indices] = []
        vectors, values = [], np.empty(len(labels))
        for same in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
            rows = same.reshape(-1, m := sizes[same[0]])
            block[rows], place[rows] = np.indices(rows.shape)
            own, stack = sizes[entries.row] == m, np.zeros((*rows.shape, m))
            first, second = entries.row[own], entries.col[own]
            stack[block[first], place[first], place[second]] = entries.data[own]
            values[rows], axes = np.linalg.eigh(stack)
            stacks.append(rows)
            vectors.append(axes)
        return cls(stacks, vectors, values)

    def rotate(self, values: Array, back: bool = False, power: int = 1) -> Array:
        """U′y, or Uy, for (R, n) vectors. With a `power`, U's entries are raised to it."""
        found = np.empty(values.shape)
        for rows, axes in zip(self.rows, self.vectors, strict=True):
            axes = axes if power == 1 else axes**power
            own = values[:, rows].swapaxes(0, 1) @ (transpose(axes) if back else axes)
            found[:, rows] = own.swapaxes(0, 1)
        return found

    def times(self, values: Array, power: float = 1) -> Array:
        """A power of the matrix, times each of (R, n) vectors."""
        return self.rotate(self.rotate(values) * self.values**power, back=True)

    def diagonal(self) -> Array:
        """The matrix's."""
        return self.rotate(self.values[None], back=True, power=2)[0]

    def least(self, values: Array) -> Array:
        """For each row, the least of the (n,) values in its block."""
        found = np.empty(len(values))
        for rows in self.rows:
            found[rows] = values[rows].min(axis=1, keepdims=True)
        return found

    def triangle(self, values: Array) -> tuple[Indices, Indices, Array]:
        """The rows, columns and entries of one triangle of the matrix with these eigenvalues."""
        parts = []
        for rows, axes in zip(self.rows, self.vectors, strict=True):
            first, second = np.triu_indices(rows.shape[1])
            entries = (axes * values[rows][:, None] @ transpose(axes))[:, first, second]
            parts.append([rows[:, first].ravel(), rows[:, second].ravel(), entries.ravel()])
        first, second, entries = map(np.concatenate, zip(*parts, strict=True))
        return first, second, entries

"""Sparse symmetric matrices of one pattern: their factors, and their inverses on that pattern.

SuperLU without pivoting is an LDL′ factorisation. Takahashi's recursion then gives the inverse,
supernode by supernode from the root. Supernodes of like size at one depth go together, as a stack
of small dense products.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from ebformula.numerics.arrays import Array, Indices, Matrix, transpose

_LARGE_FRONT = 700


def symmetric_lu(matrix: Matrix, ordered: bool = False) -> Any:
    """SuperLU's factors, with the pivots on the diagonal."""
    from scipy.sparse.linalg import splu

    order = "NATURAL" if ordered else "MMD_AT_PLUS_A"
    return splu(matrix.tocsc(), order, diag_pivot_thresh=0, options={"SymmetricMode": True})


def draw_with_precision(lu: Any, normals: Array) -> Array:
    """Turn (R, N) standard normals into draws whose precision is the factorised matrix."""
    scaled = lu.L @ (normals * np.sqrt(lu.U.diagonal())).T
    return lu.solve(scaled[lu.perm_r]).T


class Pattern:
    """Where a symmetric matrix of order N may have entries. Each pair (i, j) has one slot."""

    def __init__(self, rows: Indices, columns: Indices, size: int) -> None:
        """`self.slots` gives the slot of each pair that is listed. The diagonal is always there."""
        self.size, diagonal = size, np.arange(size)
        keys = np.minimum(rows, columns).astype(np.int64) * size + np.maximum(rows, columns)
        keys, slots = np.unique(np.append(keys, diagonal * (size + 1)), return_inverse=True)
        self.slots, self.count = slots[: len(rows)], len(keys)
        first, second = np.divmod(keys, size)
        self.is_dense = size > 50 and self.count > size**2 / 8
        self.place = diagonal if self.is_dense else _ordering(first, second, size)
        self.order = np.argsort(self.place)
        self.upper, self.lower = np.sort([self.place[first], self.place[second]], axis=0)

    def factor(self, entries: Array) -> "Factors | DenseFactors":
        """Factorise the matrix that has these entries in the slots."""
        if self.is_dense:
            return DenseFactors.of(self, entries)
        shape = self._matrix
        matrix = sparse.csc_array(
            (entries[shape.data - 1], shape.indices, shape.indptr), shape.shape
        )
        return Factors(self, matrix)

    @cached_property
    def _matrix(self) -> Matrix:
        return both_triangles(self.upper, self.lower, np.arange(1, self.count + 1), self.size)

    @cached_property
    def schedule(self) -> "_Schedule":
        """The order of the recursion, from the pattern of the factor."""
        laplacian = _laplacian(self.upper, self.lower, self.size)
        L = symmetric_lu(laplacian, ordered=True).L
        # Where the factor ends in a large block that is mostly full, one dense front is quickest.
        counts, left = np.diff(L.indptr), np.arange(self.size, 0, -1)
        if last := left[(counts > _LARGE_FRONT) & (3 * counts > left)].max(initial=0):
            rows, columns = np.array(np.tril_indices(last), dtype=np.int32) + self.size - last
            L = abs(L) + sparse.csc_array((np.ones(len(rows)), (rows, columns)), L.shape)
        return _Schedule(L, self.upper, self.lower)


@dataclass(frozen=True, eq=False)
class Factors:
    """A factorised matrix."""

    pattern: Pattern
    matrix: Matrix  # in the pattern's order

    @cached_property
    def lu(self) -> Any:
        """SuperLU's factors."""
        return symmetric_lu(self.matrix, ordered=True)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "lu"}

    def solve(self, vectors: Array) -> Array:
        """C⁻¹v for each of (R, N) vectors."""
        solved = self.lu.solve(vectors.take(self.pattern.order, axis=1).T).T
        return solved.take(self.pattern.place, axis=1)

    def draw(self, normals: Array) -> Array:
        """(R, N) draws with covariance C⁻¹."""
        return draw_with_precision(self.lu, normals).take(self.pattern.place, axis=1)

    @cached_property
    def pivots(self) -> Array:
        """D."""
        return self.lu.U.diagonal()

    @cached_property
    def inverse(self) -> Array:
        """The entry of C⁻¹ in each slot."""
        if not self.pattern.size:
            return np.empty(0)
        return self.pattern.schedule.invert(self.lu.L, self.pivots)


@dataclass(frozen=True, eq=False)
class DenseFactors:
    """The same by LAPACK, where a quarter of the entries are there."""

    pattern: Pattern
    root: Array  # Cholesky's, lower

    @classmethod
    def of(cls, pattern: Pattern, entries: Array) -> "DenseFactors":
        """Factorise."""
        matrix = np.zeros((pattern.size, pattern.size), order="F")
        matrix[pattern.lower, pattern.upper] = entries
        return cls(pattern, linalg.cholesky(matrix, True, overwrite_a=True, check_finite=False))

    def solve(self, vectors: Array) -> Array:
        """C⁻¹v for each of (R, N) vectors."""
        return linalg.cho_solve((self.root, True), vectors.T, check_finite=False).T

    def draw(self, normals: Array) -> Array:
        """(R, N) draws with covariance C⁻¹."""
        return linalg.solve_triangular(self.root, normals.T, "T", lower=True).T

    @property
    def pivots(self) -> Array:
        """D."""
        return self.root.diagonal() ** 2

    @cached_property
    def inverse(self) -> Array:
        """The entry of C⁻¹ in each slot."""
        return linalg.lapack.dpotri(self.root, lower=1)[0][self.pattern.lower, self.pattern.upper]


def both_triangles(first: Indices, second: Indices, values: Any, size: int) -> Matrix:
    """The symmetric matrix that has these values at pairs which are each listed once."""
    off = first != second
    rows, columns = np.append(first, second[off]), np.append(second, first[off])
    matrix = sparse.csc_array((np.append(values, values[off]), (rows, columns)), (size, size))
    # Other matrices share these indices, and SuperLU would sort them in place.
    matrix.sort_indices()
    return matrix


def _laplacian(first: Indices, second: Indices, size: int) -> Matrix:
    """A matrix with this pattern in whose factor nothing cancels, or decays to nothing."""
    off = first != second
    degree = np.bincount(np.append(first[off], second[off]), minlength=size)
    return both_triangles(first, second, np.where(off, -1, degree[first] + 1e-7), size)


def _ordering(first: Indices, second: Indices, size: int) -> Indices:
    """Each index's place: by minimum degree, but with hubs last, on which that search is slow."""
    off = first != second
    hub = np.bincount(np.append(first[off], second[off]), minlength=size) > 4 * size**0.5 + 20
    kept = ~(off & (hub[first] | hub[second]))
    place = symmetric_lu(_laplacian(first[kept], second[kept], size)).perm_c
    return np.argsort(np.argsort(place + size * hub))


@dataclass(frozen=True, eq=False)
class _Stack:
    """k supernodes, padded to w columns with r rows below them."""

    entries: Indices  # (k, w + r, w) places in L's data, to which a 0 and a 1 are appended
    columns: Indices  # (k, w)
    parent_rows: Indices  # (k, r, 1) where each row of the parent's front starts
    parent_columns: Indices  # (k, 1, r)
    start: int  # of their own fronts, in the buffer of their depth


class _Schedule:
    """For each depth of the supernodal tree, its stacks and the slots that its fronts fill."""

    def __init__(self, L: Matrix, upper: Indices, lower: Indices) -> None:
        L.sort_indices()
        size, counts, self.count = L.shape[0], np.diff(L.indptr), len(upper)
        self.keys = np.repeat(np.arange(size, dtype=np.int64), counts) * size + L.indices
        parent = np.where(counts > 1, L.indices[np.minimum(L.indptr[:-1] + 1, L.nnz - 1)], -1)
        continues = (parent[:-1] == np.arange(1, size)) & (counts[:-1] == counts[1:] + 1)
        first = np.flatnonzero(np.append(True, ~continues))
        width, node = np.diff(first, append=size), np.cumsum(np.append(0, ~continues))
        below, above = counts[first] - width, parent[first + width - 1]
        above = np.where(above < 0, -1, node[above])
        depth = _depths(above)
        # Each front's padded width and order, and its place in the buffer of its depth.
        padded, order, base = np.zeros((3, len(first)), dtype=np.int64)

        def position(nodes: Indices, rows: Indices) -> Indices:
            found = np.searchsorted(self.keys, first[nodes] * size + rows) - L.indptr[first[nodes]]
            return np.where(found < width[nodes], found, found - width[nodes] + padded[nodes])

        self.stacks: list[list[_Stack]] = [[] for _ in range(depth.max() + 1)]
        self.sizes = [0] * len(self.stacks)
        kinds = (depth * 64 + _size_class(width)) * 64 + _size_class(below)
        ranked = np.argsort(kinds, kind="stable")
        for nodes in np.split(ranked, np.flatnonzero(np.diff(kinds[ranked])) + 1):
            level, w, r = depth[nodes[0]], width[nodes].max(), below[nodes].max()
            padded[nodes], order[nodes] = w, w + r
            base[nodes] = self.sizes[level] + (w + r) ** 2 * np.arange(len(nodes))
            own, rest, parents = width[nodes, None], below[nodes, None], above[nodes, None]
            q, p = np.arange(w), np.arange(r)
            columns = first[nodes, None] + np.minimum(q, own - 1)
            rank = np.hstack([np.where(q < own, q, -1), np.where(p < rest, own + p, -1)])[..., None]
            real = (rank >= q) & (q < own)[:, None]
            entries = np.where(real, L.indptr[columns][:, None] + rank - q, L.nnz)
            entries[:, q, q] = L.nnz + 1
            rows = L.indices[L.indptr[first[nodes], None] + own + np.minimum(p, rest - 1)]
            at = position(parents, rows)
            starts = (base[parents] + at * order[parents])[..., None]
            self.stacks[level].append(
                _Stack(entries, columns, starts, at[:, None], self.sizes[level])
            )
            self.sizes[level] += (w + r) ** 2 * len(nodes)
        nodes = node[upper]
        places = base[nodes] + position(nodes, lower) * order[nodes] + upper - first[nodes]
        ranked = np.argsort(depth[nodes], kind="stable")
        slots = np.split(ranked, np.bincount(depth[nodes]).cumsum()[:-1])
        self.outputs = [(each, places[each]) for each in slots]

    def invert(self, L: Matrix, pivots: Array) -> Array:
        """The inverse's entry in each slot."""
        L.sort_indices()
        data = np.zeros(len(self.keys) + 2)
        data[-1] = 1
        if L.nnz == len(self.keys):
            data[:-2] = L.data
        else:  # SuperLU leaves out entries that are exactly zero.
            size = L.shape[0]
            keys = np.repeat(np.arange(size, dtype=np.int64), np.diff(L.indptr)) * size + L.indices
            data[np.searchsorted(self.keys, keys)] = L.data
        inverse, above = np.empty(self.count), np.empty(0)
        for stacks, size, (slots, places) in zip(
            self.stacks, self.sizes, self.outputs, strict=True
        ):
            fronts = np.empty(size)
            for stack in stacks:
                k, order, w = stack.entries.shape
                front = fronts[stack.start : stack.start + k * order**2].reshape(k, order, order)
                block = data[stack.entries]
                root: Any = np.linalg.inv(block[:, :w]) if w > 1 else block[:, :w]
                ratio = block[:, w:] @ root
                front[:, w:, w:] = known = above[stack.parent_rows + stack.parent_columns]
                front[:, w:, :w] = border = -known @ ratio
                front[:, :w, w:] = transpose(border)
                own = transpose(root) @ (root / pivots[stack.columns][..., None])
                front[:, :w, :w] = own - transpose(ratio) @ border
            inverse[slots], above = fronts[places], fronts
        return inverse


def _depths(parent: Indices) -> Indices:
    """Each node's distance from its root, by doubling."""
    depth, hop = (parent >= 0).astype(int), parent
    while (going := hop >= 0).any():
        depth, hop = depth + going * depth[hop], np.where(going, hop[hop], -1)
    return depth


def _size_class(sizes: Indices) -> Indices:
    """Small sizes share a class, since a stack costs more to start than to pad."""
    return np.searchsorted(np.r_[1, 8, 24, 48 * 1.3 ** np.arange(40)], sizes)

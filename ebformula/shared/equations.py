"""The mixed-model equations: one sparse solver for every shared term, and for large factors.

With B = [F, Z₁Λ₁, Z₂Λ₂, ...], where F holds any sparse fixed columns, the matrix to factorise
is C = B′WB + diag(0, Q₁, Q₂, ...). The few dense columns of X are eliminated afterwards. A row's
own effect goes into its weight, w = 1/(σ² + A); a row without data has a weight of zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ebformula.numerics.arrays import Array, Indices, Matrix, pieces
from ebformula.numerics.basis import Basis
from ebformula.numerics.sparse_ldl import DenseFactors, Factors, Pattern
from ebformula.shared.term import Parameter, SharedTerm


class Equations:
    """All that stays the same whatever the parameters and the variances are."""

    def __init__(
        self,
        terms: Sequence[SharedTerm],
        row_effect: bool,
        basis: Basis,
        errors: SharedTerm | None = None,
    ) -> None:
        """`errors` is a last term, which has no parameters and is no part of θ."""
        self.shared, self.row_effect, self.basis, self.errors = terms, row_effect, basis, errors
        self.terms = terms = [*terms, errors] if errors else terms
        self.values = [term.values for term in terms]
        self.n, widths = basis.dense.shape[1], [values.shape[1] for values in self.values]
        fixed, self.fixed_values = _padded(basis.block, self.n)
        # Where each term's unknowns start, its columns in a row of B, and its parameters.
        self.starts = np.cumsum(
            [basis.levels, *(t.size * d for t, d in zip(terms, widths, strict=True))]
        )
        self.columns = _slices(fixed.shape[1], widths)
        self.shares = _slices(0, [len(term.parameters) for term in terms])
        blocks = list(zip(terms, self.starts, widths, strict=False))
        self.indices = np.hstack(
            [fixed, *(at + t.nodes[:, None] * d + np.arange(d) for t, at, d in blocks)]
        )
        self.pairs = np.triu_indices(self.indices.shape[1])
        listed = [[self.indices[:, side].T.ravel() for side in self.pairs]]
        for term, at, d in blocks:
            listed.append([(at + side[:, None] * d + np.arange(d)).ravel() for side in term.pairs])
        for term, at, d in blocks:
            # A group with no row here still needs the covariance of its effects.
            within = [
                at + np.arange(term.size)[:, None] * d + side for side in np.triu_indices(d, 1)
            ]
            listed.append([side.ravel() for side in within])
        first, second = np.hstack(listed)
        self.pattern = Pattern(first, second, int(self.starts[-1]))
        slots = np.split(self.pattern.slots, np.cumsum([len(each[0]) for each in listed[:-1]]))
        self.row_slots = slots[0].reshape(-1, self.n)
        self.term_slots, self.within_slots = slots[1 : len(terms) + 1], slots[len(terms) + 1 :]

    @property
    def parameters(self) -> list[Parameter]:
        """Each term's, and last any variance of the rows' own effects."""
        own = [Parameter("A")] * self.row_effect
        return [parameter for term in self.terms for parameter in term.parameters] + own

    @property
    def sizes(self) -> list[int]:
        """For each parameter, the number of nodes that it governs."""
        own = [self.n] * self.row_effect
        return [term.size for term in self.terms for _ in term.parameters] + own

    @property
    def fixed_logdet(self) -> float:
        """What the errors' term adds to log|V|."""
        return 0.0

    @cached_property
    def without_fixed(self) -> "Equations":
        """The same without F, whose determinant is no part of the plain likelihood."""
        if self.basis.block is None:
            return self
        return type(self)(
            self.shared, self.row_effect, replace(self.basis, block=None), self.errors
        )

    def extended(self, terms: Sequence[SharedTerm], basis: Basis) -> "Equations":
        """The same with more rows, which have no data."""
        more = np.full(basis.dense.shape[1] - self.n, -1)
        errors = self.errors and replace(self.errors, labels=np.append(self.errors.labels, more))
        return type(self)(terms, self.row_effect, basis, errors)

    def effects(self, unknowns: Array, k: int) -> Array:
        """Term k's part of (R, N) unknowns, as (R, size, d)."""
        part = unknowns[:, self.starts[k] : self.starts[k + 1]]
        return part.reshape(len(unknowns), self.terms[k].size, self.values[k].shape[1])

    def solve(self, parameters: Array, variance: Array) -> "Solution":
        """Factorise C at these parameters, for these sampling variances."""
        A = float(parameters[-1]) if self.row_effect else 0.0
        own = [parameters[share] for share in self.shares]
        loadings = [term.loading(x) for term, x in zip(self.terms, own, strict=True)]
        rows = np.hstack([self.fixed_values, *map(np.matmul, self.values, loadings)])
        weights, (first, second) = 1 / (variance + A), self.pairs
        products = (rows.T * weights)[first] * rows.T[second]
        entries: Any = np.bincount(self.row_slots.ravel(), products.ravel(), self.pattern.count)
        precisions = []
        for term, x, slots, loading in zip(self.terms, own, self.term_slots, loadings, strict=True):
            entries[slots] += np.repeat(term.entries(x), len(loading))
            precisions.append(term.precision(x))
        B = sparse.csr_array(
            (rows.ravel(), self.indices.ravel(), rows.shape[1] * np.arange(self.n + 1)),
            (self.n, self.pattern.size),
        )
        factors = self.pattern.factor(entries)
        return Solution(self, parameters, variance, A, weights, rows, B, precisions, factors)


def _slices(start: int, widths: list[int]) -> list[slice]:
    ends = np.cumsum([start, *widths])
    return list(map(slice, ends[:-1], ends[1:]))


def _padded(block: Matrix | None, n: int) -> tuple[Indices, Array]:
    """A sparse matrix's columns and values, with as many in each row as the fullest has."""
    if block is None:
        return np.empty((n, 0), dtype=int), np.empty((n, 0))
    counts = np.diff(block.indptr)
    real = np.arange(counts.max()) < counts[:, None]
    columns, values = np.zeros(real.shape, dtype=int), np.zeros(real.shape)
    columns[real], values[real] = block.indices, block.data
    # A padded entry repeats its row's first column, so that it adds no pair to the pattern.
    return np.where(real, columns, columns[:, :1]), values


@dataclass(frozen=True, eq=False)
class Smooth:
    """The solution for a batch of responses."""

    beta: Array  # (R, q) of the dense columns
    unknowns: Array  # (R, N)
    signal: Array  # (R, n) θ̂ without the rows' own effects


@dataclass(frozen=True, eq=False)
class Solution:
    """The equations, factorised."""

    equations: Equations
    parameters: Array
    variance: Array
    A: float
    weights: Array
    rows: Array  # (n, m) the entries of B
    B: Matrix
    precisions: list[Matrix]
    factors: Factors | DenseFactors

    @property
    def sampling(self) -> Array:
        """Each row's σ²."""
        return self.variance

    def errors_times(self, values: Array) -> Array:
        """The errors' covariance, times (..., n) vectors."""
        return self.variance * values

    @cached_property
    def carried(self) -> Array:
        """The (q, N) unknowns that best account for each dense column."""
        return self._fit(self.equations.basis.dense)

    @cached_property
    def leftover(self) -> Array:
        """The (q, n) dense columns, less that."""
        return self.equations.basis.dense - self.spread(self.carried)

    @cached_property
    def whitener(self) -> Array:
        """R, where R′R is the covariance of the dense columns' coefficients."""
        information = self.leftover * self.weights @ self.leftover.T + self.penalty(self.carried)
        return np.linalg.inv(np.linalg.cholesky(information))

    def _fit(self, values: Array) -> Array:
        return self.factors.solve((self.B.T @ (values * self.weights).T).T)

    def spread(self, unknowns: Array) -> Array:
        """Bv for (R, N) unknowns."""
        return (self.B @ unknowns.T).T

    def penalty(self, unknowns: Array) -> Array:
        """The (R, R) matrix v′Qv."""
        total = np.zeros((len(unknowns), len(unknowns)))
        for k, Q in enumerate(self.precisions):
            for column in np.moveaxis(self.equations.effects(unknowns, k), 2, 0):
                total += column @ (Q @ column.T)
        return total

    def smooth(self, z: Array) -> Smooth:
        """The best linear unbiased predictions from (R, n) responses."""
        beta = (z * self.weights) @ self.leftover.T @ self.whitener.T @ self.whitener
        return self._with(beta, self._fit(z))

    def _with(self, beta: Array, alone: Array) -> Smooth:
        """From β, and the unknowns as they would be were it zero."""
        return Smooth(beta, alone - beta @ self.carried, self.spread(alone) + beta @ self.leftover)

    def project(self, values: Array) -> Array:
        """Py for (R, n) vectors: V⁻¹ times their generalised least-squares residuals."""
        return self.weights * (values - self.smooth(values).signal)

    @cached_property
    def row_products(self) -> Array:
        """(m, n): C⁻¹b_i, at the columns where row i of B has entries."""
        inverse, products = self.factors.inverse, np.zeros(self.rows.T.shape)
        for first, second, slots in zip(
            *self.equations.pairs, self.equations.row_slots, strict=True
        ):
            entries = inverse[slots]
            products[first] += entries * self.rows[:, second]
            if first != second:
                products[second] += entries * self.rows[:, first]
        return products

    @cached_property
    def given_beta(self) -> Array:
        """The (n,) posterior variances of the signal, were the dense coefficients known."""
        return np.maximum((self.row_products * self.rows.T).sum(axis=0), 0)

    @cached_property
    def signal_variance(self) -> Array:
        """The same, with their error."""
        return self.given_beta + ((self.whitener @ self.leftover) ** 2).sum(axis=0)

    @property
    def shrinkage(self) -> Array:
        """σ²/(σ² + A): how much of the signal's error reaches each estimate."""
        return 1 - self.A * self.weights

    def common_part(self, smooth: Smooth) -> Array:
        """The (R, n) part of θ̂ that comes through the coefficients and the shared terms."""
        return self.shrinkage * smooth.signal

    @cached_property
    def common_variance(self) -> Array:
        """The (n,) variances of its error."""
        return self.shrinkage**2 * self.signal_variance

    def posterior_variance(self) -> Array:
        """g1 + g2."""
        return self.shrinkage * self.A + self.common_variance

    def cavity_mean(self, z: Array, smooth: Smooth, known_beta: bool = False) -> Array:
        """The (R, n) means of each θ, given every z but its own."""
        left = 1 - self.weights * (self.given_beta if known_beta else self.signal_variance)
        # A row that alone bears on a fixed level has no such mean; the signal stands in.
        return z - (z - smooth.signal) / np.where(left > 1e-9, left, 1)

    def cavity_variance(self, known_beta: bool = False) -> Array:
        """The (n,) variances about those means."""
        variance = self.given_beta if known_beta else self.signal_variance
        return self.A + variance / np.maximum(1 - self.weights * variance, 1e-12)

    def coefficients(self, smooth: Smooth) -> Array:
        """The (R, p) coefficients of the whole basis."""
        return np.hstack([smooth.unknowns[:, : self.equations.basis.levels], smooth.beta])

    def covariance(self) -> Array:
        """Theirs."""
        levels = self.equations.basis.levels
        root = np.hstack([-self.whitener @ self.carried[:, :levels], self.whitener])
        covariance = root.T @ root
        for rows in pieces(levels, self.equations.pattern.size // 8):
            axes = np.eye(rows.stop - rows.start, self.equations.pattern.size, rows.start)
            covariance[rows, :levels] += self.factors.solve(axes)[:, :levels]
        return covariance

    def draw_errors(self, normals: Array) -> Array:
        """(R, n) joint draws of the common part's error, from (R, N + q) standard normals."""
        size = self.equations.pattern.size
        beta, alone = normals[:, size:] @ self.whitener, self.factors.draw(normals[:, :size])
        return self.common_part(self._with(beta, alone))

    def effect_covariances(self, k: int) -> Array:
        """The (size, d, d) posterior covariances of term k's unknowns within each node."""
        equations, inverse = self.equations, self.factors.inverse
        term, d = equations.terms[k], equations.values[k].shape[1]
        found, on_diagonal = np.empty((term.size, d, d)), np.equal(*term.pairs)
        own = inverse[equations.term_slots[k]].reshape(-1, d)[on_diagonal]
        found[term.pairs[0][on_diagonal, None], np.arange(d), np.arange(d)] = own
        (first, second), within = np.triu_indices(d, 1), inverse[equations.within_slots[k]]
        found[:, first, second] = found[:, second, first] = within.reshape(term.size, len(first))
        moved = equations.effects(self.whitener @ self.carried, k)
        return found + np.einsum("qsa,qsb->sab", moved, moved)

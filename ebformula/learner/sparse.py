"""Fit a sparse matrix: random effects for its thin columns, and the stack for the others."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array, csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, cg

from ebformula.learner.arrays import TINY
from ebformula.learner.covariates import exclusive_runs
from ebformula.learner.dense import Constant, DenseFit, fit_dense
from ebformula.learner.scaling import rounded
from ebformula.numerics.arrays import Array, Indices

_MOST_DENSE_COLUMNS = 100
_MANY_LEVELS = 50
_UPDATES = 15


@dataclass(frozen=True)
class SparseFit:
    """A fit to some columns, plus a linear effect of the others."""

    dense_columns: Indices
    dense: DenseFit | Constant
    effects: Array

    def predict(self, X: csr_array) -> Array:
        """Predict the standardised response."""
        return np.asarray(self.dense.predict(X[:, self.dense_columns].toarray()) + X @ self.effects)


def fit_sparse(X: csr_array, y: Array, variance: Array, seed: int | None) -> SparseFit:
    """Fit the stack and the random effects in turn, twice, each to the residuals of the other."""
    columns = csc_array(X, copy=True)
    columns.sum_duplicates()
    columns.eliminate_zeros()
    dense_columns, thin_columns, groups = _partition(columns)
    X_dense, effects = columns[:, dense_columns].toarray(), np.zeros(X.shape[1])
    dense = fit_dense(X_dense, y, variance, seed)
    if len(thin_columns) == 0:
        return SparseFit(dense_columns, dense, effects)
    sizes = abs(columns[:, thin_columns]).max(axis=0).toarray().ravel()
    thin = csr_array(columns[:, thin_columns] @ diags_array(1 / sizes))
    _, held_out = _random_effects(thin, groups, y - dense.predict(X_dense), variance)
    # Fitted effects would take part of each row's noise with them; held-out ones take none.
    dense = fit_dense(X_dense, rounded(y - held_out), variance, seed)
    scaled_effects, _ = _random_effects(thin, groups, y - dense.predict(X_dense), variance)
    effects[thin_columns] = scaled_effects / sizes
    return SparseFit(dense_columns, dense, effects)


def _partition(X: csc_array) -> tuple[Indices, Indices, Indices]:
    """Return the columns to make dense, the others, and a label for each factor among those."""
    filled = np.diff(X.indptr)
    members = {int(j): X.indices[X.indptr[j] : X.indptr[j + 1]] for j in np.flatnonzero(filled)}
    group = np.zeros(X.shape[1], dtype=np.intp)
    large = (run for run in exclusive_runs(members, X.shape[0]) if len(run) >= _MANY_LEVELS)
    for label, run in enumerate(large, start=1):
        group[list(run)] = label
    others = np.flatnonzero((group == 0) & (filled > 0))
    dense = np.sort(others[np.argsort(-filled[others], kind="stable")[:_MOST_DENSE_COLUMNS]])
    thin = np.setdiff1d(np.flatnonzero(filled), dense)
    return dense, thin, np.unique(group[thin], return_inverse=True)[1]


def _random_effects(
    X: csr_array, groups: Indices, y: Array, variance: Array
) -> tuple[Array, Array]:
    """Fit a ridge with one variance to a group; return its effects and held-out predictions.

    The variances follow MacKay's updates. The posterior covariance is replaced by the inverse of
    its diagonal, which is exact for a single factor.
    """
    squared = X.multiply(X)
    prior = np.full(groups.max() + 1, (np.mean(y**2) + TINY) / 2)
    weights = 1 / (prior[0] + variance)
    for _ in range(_UPDATES):
        penalty = 1 / prior[groups]
        diagonal = squared.T @ weights + penalty
        effects = _solve_ridge(X, y, weights, penalty, diagonal)
        remaining = np.maximum(1 - weights * (squared @ (1 / diagonal)), 0.02)
        residuals = y - X @ effects
        freedom = np.bincount(groups, 1 - penalty / diagonal)
        prior = np.bincount(groups, effects**2) / (freedom + TINY) + TINY
        A = _moment_estimate(residuals**2 / remaining, variance, weights)
        weights = 1 / (A + variance)
    return effects, y - residuals / remaining


def _moment_estimate(squares: Array, variance: Array, weights: Array) -> float:
    """Take one scoring step for A, and stay a standard error away from zero."""
    information = float(weights @ weights)
    estimate = float(weights**2 @ (squares - variance)) / information
    return max(estimate, (2 / information) ** 0.5, 1e-8)


def _solve_ridge(X: csr_array, y: Array, weights: Array, penalty: Array, diagonal: Array) -> Array:
    normal = LinearOperator(
        (len(penalty), len(penalty)),
        matvec=lambda v: X.T @ (weights * (X @ v)) + penalty * v,
        dtype=float,
    )
    effects, _ = cg(
        normal, X.T @ (weights * y), rtol=1e-11, maxiter=300, M=diags_array(1 / diagonal)
    )
    return np.asarray(effects)

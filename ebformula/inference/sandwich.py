"""Robust and clustered covariances, with the small-sample correction of Bell and McCaffrey."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ebformula.numerics.arrays import Array, Indices

_ALONE = 1 - 1e-8  # a leverage at which one cluster alone fixes a direction


def sum_by(codes: Indices, values: Array) -> Array:
    """The sums of (n, p) values within each code."""
    return sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1))) @ values


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The leverages of weighted least squares, in coordinates where X′WX is the identity."""

    white: Array  # (n, p)
    root: Array  # (p, p): X′WX = root·root′
    clusters: Indices

    @classmethod
    def of(cls, X: Array, weights: Array, clusters: Indices | None) -> "Sandwich":
        """Without clusters, each row is its own."""
        white, triangle = np.linalg.qr(X * np.sqrt(weights)[:, None])
        return cls(white, triangle.T, np.arange(len(X)) if clusters is None else clusters)

    @cached_property
    def _leverages(self) -> list[tuple[Indices, Array, Array]]:
        """For the clusters of each size: their codes, and their hat matrices' values and axes."""
        sizes, found = np.bincount(self.clusters), []
        order = np.lexsort([self.clusters, sizes[self.clusters]])
        for same in np.split(order, np.flatnonzero(np.diff(sizes[self.clusters[order]])) + 1):
            rows = same.reshape(-1, sizes[self.clusters[same[0]]])
            if rows.shape[1] == 1:
                lengths = np.linalg.norm(self.white[rows], axis=2)
                axes = self.white[rows] / np.maximum(lengths, 1e-150)[..., None]
            else:
                _, lengths, axes = np.linalg.svd(self.white[rows], full_matrices=False)
            found.append((self.clusters[rows[:, 0]], lengths**2, axes))
        return found

    def totals(self, scores: Array) -> Array:
        """Rows whose cross-product estimates the covariance of the sum of (n, p) scores.

        Each cluster's total is enlarged by what the fit took out of it (HC2, or CR2). Where that
        was everything, as with a cluster's own fixed effect, a row of the usual size is added.
        """
        white = scores @ np.linalg.inv(self.root).T
        totals, usual = sum_by(self.clusters, white), np.sqrt(np.sum(white**2) / white.shape[1])
        lost = []
        for codes, values, axes in self._leverages:
            factors = np.where(values < _ALONE, 1 - values, np.inf) ** -0.5
            along = np.einsum("gkp,gp->gk", axes, totals[codes])
            totals[codes] += np.einsum("gk,gkp->gp", (factors - 1) * along, axes)
            lost.append(usual * axes[values >= _ALONE])
        return np.vstack([totals, *lost]) @ self.root.T

    def freedom(self, contrasts: Array) -> Array:
        """For (k, p) contrasts: one less than the effective number of clusters behind each."""
        shares = sum_by(self.clusters, (self.white @ np.linalg.solve(self.root, contrasts.T)) ** 2)
        return np.maximum(1 / np.sum((shares / shares.sum(axis=0)) ** 2, axis=0) - 1, 1)

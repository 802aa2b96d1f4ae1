"""The estimates' covariance: a sparse part, and one of low rank that comes from the slopes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from ebformula.errors import InputError
from ebformula.numerics.arrays import Array, Indices, Matrix
from ebformula.prepare.records import dense
from ebformula.prepare.residuals import Source
from ebformula.prepare.within import Within

MAX_DENSE = 5_000  # rows of a covariance that is not block-diagonal


@dataclass(frozen=True, eq=False)
class Covariance:
    """V = own + left·second.reach′ + first.reach·right′, written out only on request."""

    first: Within
    second: Within
    own: Matrix  # of the plain means
    left: Array  # multiplies the second's reach
    right: Array  # multiplies the first's

    @classmethod
    def of(cls, fit: Within, sources: Iterable[Source]) -> "Covariance":
        """That of one regression's estimates."""
        return cls.between(fit, fit, [(source, source, 1.0) for source in sources])

    @classmethod
    def across(
        cls,
        fits: tuple[Within, Within],
        sources: tuple[Mapping[str, Source], Mapping[str, Source]],
        correlations: Mapping[str, float],
    ) -> "Covariance":
        """That of two regressions, whose shocks of one name are the same, or else correlated."""
        one, other = sources
        return cls.between(
            *fits, [(one[k], other[k], correlations.get(k, 1.0)) for k in one if k in other]
        )

    @classmethod
    def between(
        cls, first: Within, second: Within, shocks: Iterable[tuple[Source, Source, float]]
    ) -> "Covariance":
        """Add up what each pair of shocks contributes."""
        own = sparse.csr_array((first.averages.shape[1], second.averages.shape[1]))
        left = np.zeros((len(first.unit), len(second.inverse)))
        right = np.zeros((len(second.unit), len(first.inverse)))
        for one, other, correlation in shocks:
            if not (one.loadings.any() and other.loadings.any()):
                continue
            sums = first.sums(one.matrix(first.weights))
            other_sums = sums if other is one else second.sums(other.matrix(second.weights))
            found = first.products(sums, second, other_sums)
            own += correlation * first.averages.T @ found.BB @ second.averages
            forth = (first.averages.T @ found.BZ).toarray()[first.home]
            left += correlation * (first.reach @ found.ZZ - forth)
            right -= correlation * (found.ZB @ second.averages).T.toarray()[second.home]
        return cls(first, second, sparse.csr_array(own), left, right)

    def entries(self, rows: Indices, columns: Indices) -> Array:
        """V at these pairs of units."""
        first, second = self.first, self.second
        if not len(rows):
            return np.empty(0)
        own = np.ravel(dense(self.own[first.home[rows], second.home[columns]]))
        own += np.sum(self.left[rows] * second.reach[columns], axis=1)
        return own + np.sum(first.reach[rows] * self.right[columns], axis=1)

    def diagonal(self) -> Array:
        """The variances, where both regressions are the same."""
        units = np.arange(len(self.first.unit))
        return np.maximum(self.entries(units, units), 0)

    def times(self, vectors: Array) -> Array:
        """V·vectors, for a matrix of them."""
        first, second = self.first, self.second
        gathered = vectors if second.swept is second.unit else vectors.sum(axis=0, keepdims=True)
        slopes = self.left @ (second.reach.T @ vectors) + first.reach @ (self.right.T @ vectors)
        return (self.own @ gathered)[first.home] + slopes

    def matrix(self) -> Matrix:
        """V, which is sparse unless there are slopes."""
        if not (self.first.rank or self.second.rank):
            return self.own[self.first.home][:, self.second.home]
        return self.times(np.eye(len(self.second.unit)))


def check_dense(rows: int, cause: str) -> None:
    """Refuse a dense covariance that is too large."""
    if rows > MAX_DENSE:
        raise InputError(
            f"The errors of all {rows:,} estimates are correlated through {cause}, and "
            f"return_cov=True gives such a covariance for at most {MAX_DENSE:,}. Leave it out if "
            "the correlation is slight, which is checked, or take one region at a time."
        )


def labelled(V: Array, index: pd.Index) -> pd.DataFrame:
    """V, exactly symmetric, with the estimates' labels on both sides."""
    return pd.DataFrame((V + V.T) / 2, index=index, columns=index)

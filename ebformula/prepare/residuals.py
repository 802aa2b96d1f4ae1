"""What is left of given shocks in the residuals, once the regression has fitted what it can."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from ebformula.numerics.arrays import Array, Indices, Matrix, pieces
from ebformula.prepare.records import Grouping, row_products
from ebformula.prepare.within import Within


@dataclass(frozen=True, eq=False)
class Source:
    """Independent shocks of variance 1, one for each group, and each row's multiple of its own."""

    groups: Indices
    count: int
    loadings: Array

    @classmethod
    def of_rows(cls, variances: Array) -> "Source":
        """A shock for each row."""
        return cls(np.arange(len(variances)), len(variances), np.sqrt(variances))

    def matrix(self, weights: Array | float = 1.0) -> Matrix:
        """The sparse (groups, rows) matrix of weighted loadings."""
        groups = Grouping("", self.groups, pd.RangeIndex(self.count))
        matrix = groups.dummies(weights * self.loadings).T.tocsr()
        matrix.eliminate_zeros()
        return matrix


def left_over(fit: Within, source: Source, cells: Grouping | None) -> tuple[Array, float]:
    """The variance of each cell's or row's mean residual, and the expected sum of weighted squares.

    A mean residual is the mean error less the mean fitted value, whose variances and covariance
    are each found from sums over the shocks.
    """
    weights, root = fit.weights, source.matrix(fit.weights)
    shocks, inverse_totals = fit.sums(root), sparse.diags_array(1 / fit.totals)
    among = fit.products(shocks, fit, shocks)
    explained = fit.inverse @ among.ZZ
    among_slopes = explained @ fit.inverse
    fitted = np.sum(among.BB.diagonal() / fit.totals) + np.trace(explained)

    if cells is None:
        averaging = sparse.eye_array(len(weights), format="csr")
    else:
        averaging = cells.dummies(weights / cells.sums(weights)[cells.codes]).T.tocsr()
    errors, variances = averaging @ source.matrix().T, np.empty(averaging.shape[0])
    for rows in pieces(len(variances), len(fit.inverse) // 32):
        own, (swept, Z) = errors[rows], fit.split(fit.sums(averaging[rows]))
        shares, (linked_swept, linked_Z) = swept @ inverse_totals, fit.split(fit.sums(own @ root))
        variances[rows] = (
            row_products(own, own)
            + row_products(shares, shares @ among.BB - 2 * linked_swept)
            + 2 * row_products(shares @ among.BZ - linked_Z, Z @ fit.inverse)
            + row_products(Z, Z @ among_slopes)
        )
    return np.maximum(variances, 0), float(weights @ source.loadings**2 - fitted)

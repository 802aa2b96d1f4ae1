"""Simultaneous autoregression: u = ρWu + e, on row-standardised W."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ebformula.numerics.arrays import Array, Matrix
from ebformula.numerics.sparse_ldl import symmetric_lu
from ebformula.shared.spatial import SpatialTerm
from ebformula.shared.term import Parameter


@dataclass(frozen=True, eq=False)
class Sar(SpatialTerm):
    """Precision (I − ρW)′(I − ρW)/A, where A is the variance of e."""

    def explain(self) -> str:
        """For a paper."""
        return f"a simultaneous autoregression between neighbours ({self.describe()})"

    @property
    def parameters(self) -> list[Parameter]:
        """A and ρ."""
        return [Parameter(self.name), Parameter(f"{self.name}: rho", (-0.999, 0.999))]

    @cached_property
    def _standardised(self) -> Matrix:
        totals = self.neighbours.sum(axis=1)
        return (sparse.diags_array(1 / np.where(totals > 0, totals, 1)) @ self.neighbours).tocsc()

    def coefficients(self) -> list[Matrix]:
        """I, −(W + W′) and W′W."""
        W = self._standardised
        return [sparse.eye_array(self.size), -(W + W.T), W.T @ W]

    def invert(self, parameters: Any) -> tuple[complex, Callable[[Array], Array]]:
        """Through I − ρW, which is sparser than Q and diagonally dominant."""
        lu = symmetric_lu(
            sparse.eye_array(self.size, format="csc") - parameters[1] * self._standardised
        )
        return 2 * np.log(
            lu.U.diagonal()
        ).sum(), lambda values: lu.solve(lu.solve(values, "T")).real

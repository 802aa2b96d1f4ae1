"""What the terms on a map share."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ebformula.numerics.arrays import Array, Indices, Matrix
from ebformula.shared.term import SharedTerm


@dataclass(frozen=True, eq=False)
class SpatialTerm(SharedTerm):
    """An effect for every area of W, with a precision that is a polynomial in ρ."""

    neighbours: Matrix  # sparse, with nothing on the diagonal

    @abstractmethod
    def coefficients(self) -> list[Matrix]:
        """The symmetric matrices that multiply 1, ρ, ρ² and so on."""

    @property
    def size(self) -> int:
        """The number of areas."""
        return self.neighbours.shape[0]

    @property
    def pairs(self) -> tuple[Indices, Indices]:
        """Wherever any coefficient has an entry."""
        return self._table[0], self._table[1]

    def entries(self, parameters: Any) -> Any:
        """The polynomial's values."""
        return np.polynomial.polynomial.polyval(parameters[1], self._table[2])

    def describe(self) -> str:
        """The number of areas, and of islands."""
        links = self.neighbours.sum(axis=0) + self.neighbours.sum(axis=1)
        islands = np.count_nonzero(links == 0)
        return f"{self.size:,} areas" + f", {islands:,} without neighbours" * bool(islands)

    @cached_property
    def _table(self) -> tuple[Indices, Indices, Array]:
        matrices = [sparse.csr_array(each) for each in self.coefficients()]
        rows, columns = sparse.triu(sum(map(abs, matrices))).nonzero()
        return rows, columns, np.array([each[rows, columns] for each in matrices])

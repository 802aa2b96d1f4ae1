"""A shared term: a sparse design, and a sparse precision for its parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from ebformula.numerics.arrays import Array, Indices, Matrix
from ebformula.numerics.sparse_ldl import both_triangles, symmetric_lu


@dataclass(frozen=True)
class Parameter:
    """A variance, or a correlation between its bounds."""

    name: str
    bounds: tuple[float, float] | None = None  # None for a variance
    starts: tuple[float, float, float] = (0.5, -0.3, 0.95)  # of a correlation; the usual one first


@dataclass(frozen=True, eq=False)
class SharedTerm(ABC):
    """Row i gains values_i′·Λ·v[node_i], where each column of v has precision Q.

    Every array field has an entry for each row. Λ and Q must be analytic in
    the parameters, which may be complex: that is how they are differentiated. Q may depend on the
    last of them alone. By default there is one column, and Λ is the square root of the first.
    """

    name: str
    labels: Indices  # (n,), or (n, k)

    @property
    @abstractmethod
    def parameters(self) -> list[Parameter]:
        """The variances first."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of nodes."""

    @property
    @abstractmethod
    def pairs(self) -> tuple[Indices, Indices]:
        """The places of Q's entries: the diagonal, and each other pair once."""

    @abstractmethod
    def entries(self, parameters: Any) -> Any:
        """Q's entries at those places."""

    @property
    def nodes(self) -> Indices:
        """Each row's node."""
        return self.labels

    @property
    def values(self) -> Array:
        """Each row's (n, d) design within its node."""
        return np.ones((len(self.labels), 1))

    def loading(self, parameters: Any) -> Any:
        """The (d, d) matrix Λ."""
        return np.sqrt(parameters[:1])[None]

    def reported(self, parameters: Any) -> Any:
        """The parameters as users know them."""
        return parameters

    @property
    def is_own(self) -> bool:
        """Whether every row has an effect that no other row has."""
        return bool(np.bincount(self.nodes).max() == 1)

    def explain(self) -> str:
        """For a paper."""
        return f"effects for {self.name}"

    def describe(self) -> str:
        """For the summary."""
        return f"{self.size:,} effects"

    def precision(self, parameters: Any) -> Matrix:
        """Q."""
        return self.symmetric(self.entries(parameters))

    def symmetric(self, entries: Any) -> Matrix:
        """The matrix with these entries at the `pairs`."""
        shape = self._shape
        return sparse.csc_array((entries[shape.data - 1], shape.indices, shape.indptr), shape.shape)

    def invert(self, parameters: Any) -> tuple[complex, Callable[[Array], Array]]:
        """log|Q|, and a function that applies Q⁻¹ to a (size, d) array."""
        lu = symmetric_lu(self.precision(parameters))
        return np.log(lu.U.diagonal()).sum(), lambda values: lu.solve(values).real

    def take(self, rows: slice | Indices) -> Self:
        """The term of some of the rows."""
        cut: dict[str, Any] = {name: values[rows] for name, values in self._by_row().items()}
        return replace(self, **cut)

    def joined(self, others: list[Self]) -> Self:
        """The term of these rows, followed by others."""
        every = [each._by_row() for each in [self, *others]]
        whole: dict[str, Any] = {k: np.concatenate([each[k] for each in every]) for k in every[0]}
        return replace(self, **whole)

    def _by_row(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: x for name, x in values.items() if isinstance(x, np.ndarray)}

    @cached_property
    def _shape(self) -> Matrix:
        return both_triangles(*self.pairs, np.arange(1, len(self.pairs[0]) + 1), self.size)

"""Independent groups, each with one effect or several correlated ones: `(1 + x|state)`."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from ebformula.numerics.arrays import Array, Indices
from ebformula.shared.term import Parameter, SharedTerm

_BOUNDS = (-1 + 1e-9, 1 - 1e-9)


@dataclass(frozen=True, eq=False)
class GroupEffects(SharedTerm):
    """The parameters are d variances and then partial correlations, which are valid in any mix.

    They refer to columns that `whitener` has made orthonormal, so that a slope on the calendar
    year is as easy to fit as any other.
    """

    design: Array  # (n, d)
    columns: tuple[str, ...]
    whitener: tuple[tuple[float, ...], ...]

    @classmethod
    def whitener_of(cls, design: Array) -> tuple[tuple[float, ...], ...]:
        """The one for these fitted rows."""
        root = np.linalg.qr(design / len(design) ** 0.5, mode="r")
        return tuple(map(tuple, np.linalg.inv(root * np.sign(np.diagonal(root))[:, None])))

    @property
    def parameters(self) -> list[Parameter]:
        """Named for the columns, unless there is only an intercept."""
        if self.columns == ("Intercept",):
            return [Parameter(self.name)]
        pairs = combinations(self.columns, 2)
        return [Parameter(f"{self.name}: {column}") for column in self.columns] + [
            Parameter(f"{self.name}: corr({a}, {b})", _BOUNDS, (0.0, -0.8, 0.8)) for a, b in pairs
        ]

    @property
    def size(self) -> int:
        """The number of groups."""
        return int(self.labels.max()) + 1

    @property
    def pairs(self) -> tuple[Indices, Indices]:
        """The diagonal alone."""
        return np.arange(self.size), np.arange(self.size)

    def entries(self, parameters: Any) -> Array:
        """Q is the identity."""
        return np.ones(self.size)

    def invert(self, parameters: Any) -> tuple[complex, Callable[[Array], Array]]:
        """The identity needs no factors."""
        return 0.0, lambda values: values

    @property
    def values(self) -> Array:
        """The design."""
        return self.design

    def loading(self, parameters: Any) -> Any:
        """A root of the effects' covariance."""
        d = len(self.columns)
        root, left = np.zeros((d, d), parameters.dtype), np.ones(d, parameters.dtype)
        for (column, row), partial in zip(combinations(range(d), 2), parameters[d:], strict=True):
            root[row, column] = partial * left[row]
            left[row] *= np.sqrt(1 - partial**2)
        return np.array(self.whitener) @ (np.sqrt(parameters[:d, None]) * (root + np.diag(left)))

    def reported(self, parameters: Any) -> Any:
        """The variances and plain correlations of the effects of the user's columns."""
        covariance = (root := self.loading(parameters)) @ root.T
        variances, (first, second) = covariance.diagonal(), np.triu_indices(len(root), 1)
        scale = np.sqrt(variances[first] * variances[second])
        return np.append(variances, covariance[first, second] / scale)

    @property
    def is_own(self) -> bool:
        """Also where each row of a group has a column to itself, as several outcomes do."""
        rows, columns = np.nonzero(self.design)
        cells = self.labels[rows] * len(self.columns) + columns
        return len(np.unique(rows)) == len(self.labels) and bool(np.bincount(cells).max() == 1)

    def explain(self) -> str:
        """For a paper."""
        kind = "correlated random effects" if len(self.columns) > 1 else "a random effect"
        return f"{kind} for each {self.name} ({self.describe()})"

    def describe(self) -> str:
        """The number of groups."""
        return f"{len(np.unique(self.labels)):,} groups"

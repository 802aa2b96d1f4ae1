"""Terms: sets of basis functions whose coefficients share one prior variance.

A basis has one function to a row and one observation to a column.
"""

from dataclasses import dataclass
from functools import cache, reduce
from typing import Protocol

import numpy as np

from ebformula.learner.covariates import CovariateViews
from ebformula.numerics.arrays import Array, Indices

ROUGH = 0.0  # Stands for the length scale of the one basis that can bend sharply.
_TENSOR_SIZES = {1: 40, 2: 36, 3: 56, 4: 70}
_GRID_POINTS = 513


class Term(Protocol):
    """A set of basis functions."""

    @property
    def support(self) -> frozenset[int]:
        """The columns that the term singles out; a term that treats many alike has none."""

    def basis(self, x: CovariateViews) -> Array:
        """Evaluate the functions."""


@dataclass(frozen=True)
class Linear:
    """A slope for each of some columns."""

    columns: tuple[int, ...]
    warped: bool = False

    @property
    def support(self) -> frozenset[int]:
        return frozenset(self.columns if len(self.columns) == 1 else ())

    def basis(self, x: CovariateViews) -> Array:
        if not self.warped:
            return x.linear[list(self.columns)]
        return 4 * x.warped[list(self.columns)] - 2


@dataclass(frozen=True)
class FactorEffects:
    """An effect for each level of a factor, the reference level included."""

    columns: tuple[int, ...]

    @property
    def support(self) -> frozenset[int]:
        return frozenset(self.columns[:1])

    def basis(self, x: CovariateViews) -> Array:
        dummies = x.warped[list(self.columns)]
        return np.vstack([dummies, np.maximum(1 - dummies.sum(axis=0), 0)])


@dataclass(frozen=True)
class Smooth:
    """A smooth function of a few columns: the leading eigenfunctions of a product kernel."""

    columns: tuple[int, ...]
    length: float

    @property
    def support(self) -> frozenset[int]:
        return frozenset(self.columns)

    def basis(self, x: CovariateViews) -> Array:
        for column in self.columns:
            if (column, self.length) not in x.bases:
                x.bases[column, self.length] = curves(x.warped[column], self.length)
        orders = _leading_products(self.length, len(self.columns))
        margins = (x.bases[j, self.length][k] for j, k in zip(self.columns, orders, strict=True))
        return reduce(np.multiply, margins)


@dataclass(frozen=True)
class Product:
    """Every product of one function from each of several terms."""

    terms: tuple[Term, ...]

    @property
    def support(self) -> frozenset[int]:
        return frozenset().union(*(term.support for term in self.terms))

    def basis(self, x: CovariateViews) -> Array:
        first, *others = (term.basis(x) for term in self.terms)
        for other in others:
            first = (first[:, None] * other).reshape(-1, other.shape[1])
        return first


def curves(u: Array, length: float) -> Array:
    """Evaluate at u the eigenfunctions of a kernel on [0, 1], each times its prior deviation."""
    table = _eigenfunctions(length)
    position = np.clip(u, 0, 1) * (_GRID_POINTS - 1)
    cell = np.minimum(position.astype(np.intp), _GRID_POINTS - 2)
    values = table.take(cell, axis=1)
    values += np.diff(table).take(cell, axis=1) * (position - cell)
    return values


@cache
def _eigenfunctions(length: float) -> Array:
    """Tabulate the eigenfunctions of a Gaussian kernel, or of a Matérn 3/2 one for `ROUGH`."""
    knots = np.linspace(0, 1, 65)
    distance = np.abs(knots[:, None] - np.linspace(0, 1, _GRID_POINTS))
    if length == ROUGH:
        kernel = (1 + 4 * distance) * np.exp(-4 * distance)
    else:
        kernel = np.exp(-0.5 * (distance / length) ** 2)
    values, vectors = np.linalg.eigh(kernel[:, :: (_GRID_POINTS - 1) // (len(knots) - 1)])
    keep = np.flatnonzero(values > 1e-6 * values[-1])[::-1][: _TENSOR_SIZES[1]]
    return np.asarray((vectors[:, keep] / np.sqrt(values[keep])).T @ kernel)


@cache
def _leading_products(length: float, dimension: int) -> tuple[Indices, ...]:
    """List the products of eigenfunctions that have the most prior variance."""
    variances = (_eigenfunctions(length) ** 2).mean(axis=1)
    products = reduce(np.multiply.outer, [variances] * dimension)
    order = np.argsort(-np.log(products).round(9), axis=None, kind="stable")
    return np.unravel_index(order[: _TENSOR_SIZES[dimension]], products.shape)

"""What an estimator sees: validated arrays, with no labels, holes or offsets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebformula.errors import InputError
from ebformula.numerics.arrays import Array, Indices, Matrix
from ebformula.numerics.basis import Basis
from ebformula.numerics.compression import Compression, Profile
from ebformula.numerics.isotonic import Ladder


@dataclass(frozen=True, eq=False)
class Units:
    """All but the responses. What is derived from it is computed once, for every replicate."""

    variance: Array  # (n,) σ²; infinite for units that were not sampled
    X: Matrix  # (n, p) covariates of the prior mean
    W: Array | None = None  # (n, k) covariates of the prior's spread
    variance_from_z: bool = False  # σ carries z's noise, so it must not be used to predict z

    @cached_property
    def basis(self) -> Basis:
        """X in well-conditioned coordinates, without its aliased columns."""
        n, p = self.X.shape
        if p >= n:
            raise InputError(
                f"{n} sampled units are too few for {p} coefficients. Drop terms from the formula, "
                'or use "crossfit", which takes any number of covariates.'
            )
        return Basis.spanning(self.X, self.variance)

    @cached_property
    def compression(self) -> Compression:
        """The few nodes in σ² that stand in for the units."""
        return Compression(self.basis, self.variance)

    @cached_property
    def ladder(self) -> Ladder:
        """The units in order of variance."""
        return Ladder.of(self.variance)

    @cached_property
    def leverage(self) -> Array:
        """The diagonal of the ordinary least-squares hat matrix."""
        ordinary = self.compression.factor(np.ones((1, len(self.compression.nodes))))
        return self.basis.leverage(ordinary)[0]

    def basis_for(self, other: "Units") -> Basis:
        """Other units' covariates, in the coordinates of these."""
        return self.basis if other.X is self.X else Basis.of(other.X, self.basis.coordinates)

    def take(self, rows: slice | Indices) -> "Units":
        """Some of the units."""
        return Units(self.variance[rows], self.X[rows], None if self.W is None else self.W[rows])

    def without_covariates(self) -> "Units":
        """The same variances under `z ~ 0`."""
        return Units(self.variance, np.empty((len(self.variance), 0)))


@dataclass(frozen=True, eq=False)
class Sample:
    """A batch of responses for one set of units: z[b, i] ~ N(θ[b, i], variance[i]).

    Any offset has been subtracted, and any transform applied. An ordinary fit has B = 1; the
    bootstrap passes many replicates at once.

    Attributes
    ----------
    z : ndarray, (B, n)
        The direct estimates.
    units : Units
        Their variances and covariates.
    """

    z: Array
    units: Units

    @property
    def variance(self) -> Array:
        """The (n,) sampling variances σ²."""
        return self.units.variance

    @property
    def X(self) -> Matrix:
        """The (n, p) covariates: an array, or a sparse array if a factor has many levels."""
        return self.units.X

    @property
    def n(self) -> int:
        """The number of units."""
        return len(self.variance)

    @property
    def observed(self) -> bool:
        """Whether these units were sampled. Estimators are given only those that were."""
        return bool(np.isfinite(self.variance[0]))

    def with_responses(self, z: Array) -> "Sample":
        """The same units with other (B, n) responses."""
        return Sample(z, self.units)

    def with_variance(self, variance: Array | float) -> "Sample":
        """The same responses and covariates with other variances."""
        return Sample(self.z, Units(np.full(self.n, variance), self.X, self.units.W))

    def take(self, rows: slice | Indices) -> "Sample":
        """Some of the units."""
        return Sample(self.z[:, rows], self.units.take(rows))

    def profile(self) -> Profile:
        """Least squares of these responses, ready for any weights that are smooth in σ²."""
        return Profile(self.units.compression, self.z, self.variance)

    @cached_property
    def order(self) -> Indices:
        """The units by variance, then response: an order that the input's does not affect."""
        if not self.observed:
            return np.arange(self.n)
        ladder = self.units.ladder
        if len(ladder.rungs) == self.n:
            return ladder.order
        rung = ladder.spread(np.arange(len(ladder.rungs), dtype=float))
        return ladder.order[np.lexsort((self.z[0, ladder.order], rung))]

    @cached_property
    def place(self) -> Indices:
        """Each unit's place in that order."""
        place = np.empty(self.n, dtype=np.intp)
        place[self.order] = np.arange(self.n)
        return place

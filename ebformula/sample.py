"""What an estimator sees: validated arrays, with no labels, holes or offsets."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ebformula.error_models.base import ErrorModel
from ebformula.errors import InputError
from ebformula.numerics.arrays import Array, Indices, Matrix, column_ranges
from ebformula.numerics.basis import Basis
from ebformula.numerics.columns import Coordinates, has_several_factors
from ebformula.numerics.compression import Compression, Profile
from ebformula.numerics.isotonic import VarianceOrder
from ebformula.shared.term import SharedTerm

# Stands for a weight of zero, which would leave undefined a coefficient that only such units have.
LEAST_LOSS_WEIGHT = 1e-12


@dataclass(frozen=True, eq=False)
class Units:
    """All but the responses. What is derived from it is computed once, for every replicate.

    Attributes
    ----------
    variance : ndarray, (n,)
        The σ² that rules weight by; infinite for units that were not sampled.
    X : ndarray or sparse array, (n, p)
        Covariates of the prior mean.
    W : ndarray, (n, k), or None
        Covariates of the prior's spread.
    errors : ErrorModel
        What else is known about z given θ.
    loss_weights : ndarray, (n,), or None
        How much each unit's squared error counts. They are positive; None means equally.
    shared : tuple of SharedTerm
        The parts of θ that units share.
    row_effect : bool
        Whether each row also has an independent effect.
    """

    variance: Array
    X: Matrix
    W: Array | None = None
    errors: ErrorModel = field(default_factory=ErrorModel)
    loss_weights: Array | None = None
    shared: tuple[SharedTerm, ...] = ()
    row_effect: bool = True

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

    @property
    def is_joint(self) -> bool:
        """Whether rows depend on one another, through shared terms or through their errors."""
        return bool(self.shared) or self.errors.covariance is not None

    @cached_property
    def has_several_factors(self) -> bool:
        """Whether X is better left to the sparse solver."""
        return self.X.shape[1] < self.X.shape[0] and has_several_factors(self.X)

    @cached_property
    def design(self) -> Basis:
        """The basis, or for such an X one that keeps all its factors sparse."""
        return (
            Basis.of(self.X, Coordinates.of_factors(self.X))
            if self.has_several_factors
            else self.basis
        )

    @property
    def unaliased(self) -> Indices:
        """The columns of X that are not collinear with others; all, if they outnumber the units."""
        n, p = self.X.shape
        return np.arange(p) if p >= n or self.design.rank == p else self.design.coordinates.kept

    @cached_property
    def signature(self) -> Array:
        """A number for each unit, which tells apart those whose covariates differ."""
        size = column_ranges(self.X)
        mix = np.random.default_rng(0).uniform(1, 2, len(size)) / np.where(size > 0, size, 1)
        return self.X @ mix

    @cached_property
    def compression(self) -> Compression:
        """The few nodes in σ² that stand in for the units."""
        return Compression(self.basis, self.variance)

    @cached_property
    def loss_compression(self) -> Compression:
        """The same, for sums that are weighted as the loss is."""
        if self.loss_weights is None:
            return self.compression
        return Compression(self.basis, self.variance, self.loss_weights)

    @cached_property
    def variance_order(self) -> VarianceOrder:
        """The units in order of variance."""
        return VarianceOrder.of(self.variance)

    @cached_property
    def leverage(self) -> Array:
        """The diagonal of the hat matrix of least squares, with any loss weights."""
        units = self.loss_compression
        return units.weigh(self.basis.leverage(units.factor(np.ones((1, len(units.nodes)))))[0])

    def weigh(self, values: Array) -> Array:
        """(..., n) values times any loss weights."""
        return values if self.loss_weights is None else values * self.loss_weights

    def average(self, values: Array) -> Array:
        """The mean of (..., n) values, weighted as the loss is."""
        return np.average(values, axis=-1, weights=self.loss_weights)

    def basis_for(self, other: "Units") -> Basis:
        """Other units' covariates, in the coordinates of these."""
        return self.basis if other.X is self.X else Basis.of(other.X, self.basis.coordinates)

    def take(self, rows: slice | Indices) -> "Units":
        """Some of the units."""
        W, weights = (None if x is None else x[rows] for x in (self.W, self.loss_weights))
        errors, shared = self.errors.take(rows), tuple(term.take(rows) for term in self.shared)
        return Units(self.variance[rows], self.X[rows], W, errors, weights, shared, self.row_effect)

    def without_covariates(self) -> "Units":
        """The same units under `z ~ 0`."""
        return replace(
            self, X=np.empty((len(self.variance), 0)), W=None, shared=(), row_effect=True
        )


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
    def errors(self) -> ErrorModel:
        """What is known about z given θ."""
        return self.units.errors

    @property
    def n(self) -> int:
        """The number of units."""
        return len(self.variance)

    @property
    def observed(self) -> bool:
        """Whether these units were sampled. Estimators are given only those that were."""
        return bool(np.isfinite(self.variance[0]))

    def direct_variance(self) -> Array:
        """An unbiased estimate of Var z for each unit: its risk, were it not shrunk."""
        return self.errors.direct_variance(self.z, self.variance)

    def with_responses(self, z: Array) -> "Sample":
        """The same units with other (B, n) responses."""
        return Sample(z, self.units)

    def with_variance(self, variance: Array | float) -> "Sample":
        """The same responses and covariates with other variances."""
        return Sample(self.z, replace(self.units, variance=np.full(self.n, variance)))

    def with_errors(self, variance: Array, errors: ErrorModel) -> "Sample":
        """The same responses and covariates under another error model."""
        if variance is self.variance and errors is self.errors:
            return self
        return Sample(self.z, replace(self.units, variance=variance, errors=errors))

    def with_loss_weights(self, weights: Array) -> "Sample":
        """The same units, with errors that count in proportion to these weights."""
        weights = np.maximum(weights / weights.mean(), LEAST_LOSS_WEIGHT)
        return Sample(self.z, replace(self.units, loss_weights=weights))

    def calibrated(self) -> "Sample":
        """The sample with the variances that its error model learns from it."""
        basis = self.units.design if self.X.shape[1] < self.n else None
        return self.with_errors(*self.errors.calibrate(self.z[0], self.variance, self.X, basis))

    def treated_like(self, fitted: "Sample") -> "Sample":
        """These units, with their variances treated as the fitted units' were."""
        if not self.observed:
            return self
        return self.with_errors(
            *fitted.errors.extend(self.errors, self.z[0], self.variance, self.X)
        )

    def take(self, rows: slice | Indices) -> "Sample":
        """Some of the units."""
        return Sample(self.z[:, rows], self.units.take(rows))

    def profile(self) -> Profile:
        """Least squares of these responses, ready for any weights that are smooth in σ²."""
        return Profile(self.units.compression, self.z, self.variance)

    @cached_property
    def order(self) -> Indices:
        """The units by variance, response and covariates: an order free of the input's."""
        if not self.observed:
            return np.argsort(self.units.signature, kind="stable")
        by_variance = self.units.variance_order
        if len(by_variance.rungs) == self.n:
            return by_variance.order
        rung = by_variance.repeat(np.arange(len(by_variance.rungs), dtype=float))
        z = self.z[0, by_variance.order]
        within = np.lexsort((z, rung))
        if np.any((np.diff(z[within]) == 0) & (np.diff(rung) == 0)):
            within = np.lexsort((self.units.signature[by_variance.order], z, rung))
        return by_variance.order[within]

    @cached_property
    def place(self) -> Indices:
        """Each unit's place in that order."""
        place = np.empty(self.n, dtype=np.intp)
        place[self.order] = np.arange(self.n)
        return place

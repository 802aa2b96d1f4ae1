"""What the parameters of shared terms are chosen by: a likelihood, or Stein's risk estimate."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ebformula.numerics.arrays import Array
from ebformula.shared.derivatives import Derivatives
from ebformula.shared.equations import Equations
from ebformula.shared.search import ROUGH, Point, Space, climb

_EXHAUSTIVE = 150  # rows, up to which every start is tried
_DOUBTFUL = 5_000  # and up to which they are tried if a variance is not clearly positive
_SMALL = 500  # rows, up to which the last digits are cheap


@dataclass(frozen=True, eq=False)
class Criterion(Point):
    """A criterion at one solution."""

    at: Derivatives
    space: Space

    @property
    def parameters(self) -> Array:
        """The solution's."""
        return self.at.solution.parameters

    def moved(self, parameters: Array) -> Self:
        """The same criterion elsewhere."""
        solution = self.at.solution
        return replace(
            self, at=Derivatives(solution.equations.solve(parameters, solution.variance), self.at.z)
        )

    @abstractmethod
    def pulls(self) -> tuple[Array, Array]:
        """At the top: minus the Hessian, and the (k, n) derivatives of the gradient in z."""

    @cached_property
    def influence(self) -> Array:
        """The (k, n) derivatives of the best parameters in z. One at a bound stays there."""
        (curvature, pulls), free = self.pulls(), self.space.is_free(self.parameters)
        slope = self.space.slope(self.parameters) * free
        sizes, axes = np.linalg.eigh(curvature * np.outer(slope, slope))
        # Along a direction that the data hardly fix, a parameter cannot move without limit.
        inverse = axes / np.maximum(np.abs(sizes), 0.1) @ axes.T
        return inverse * np.outer(slope, slope) @ pulls

    def _minus_hessian(self) -> Array:
        hessian = self._slopes(lambda other: other.gradient, 1e-3)
        return -(hessian + hessian.T) / 2

    def _slopes(self, function: Callable[[Self], Array], size: float) -> Array:
        """Forward differences, away from the nearer bound."""
        steps = size * self.space.slope(self.parameters)
        steps *= np.where(self.space.is_variance | (self.parameters < 0.5), 1, -1)
        others = [self.moved(self.parameters + step) for step in np.diag(steps)]
        return (np.array([function(other) - function(self) for other in others]).T / steps).T


@dataclass(frozen=True, eq=False)
class Likelihood(Criterion):
    """ℓ, or REML's criterion."""

    restricted: bool

    @cached_property
    def value(self) -> float:
        """The log-likelihood."""
        return self.at.log_likelihood(self.restricted)

    @cached_property
    def gradient(self) -> Array:
        """The score."""
        return self.at.score(self.restricted)

    @property
    def curvature(self) -> Array:
        """The average information."""
        return self.at.information

    def pulls(self) -> tuple[Array, Array]:
        """P·V_a·Pz. With many rows, the average information is as good as the Hessian."""
        small = len(self.at.z) <= _SMALL
        return self._minus_hessian() if small else self.at.information, self.at.responses


@dataclass(frozen=True, eq=False)
class Sure(Criterion):
    """−Σ stake·[(θ̂ − z)²/σ² + 2γ − 1]/2, where z − θ̂ is Pz times the errors' covariance."""

    stakes: Array  # each loss weight times σ², over their mean

    @property
    def penalty(self) -> Array:
        """Σ stake·γ."""
        solution = self.at.solution
        return np.array(self.stakes @ (solution.posterior_variance() / solution.sampling))

    @cached_property
    def value(self) -> float:
        """The criterion."""
        return float(-self.at.residuals @ self._weigh(self.at.residuals) / 2 - self.penalty)

    @cached_property
    def gradient(self) -> Array:
        """Exact in the residuals' part, and by differences in γ's."""
        penalty = self._slopes(lambda other: other.penalty, 1e-6)
        return self.at.responses @ self._weigh(self.at.residuals) - penalty

    @property
    def curvature(self) -> Array:
        """Gauss-Newton's."""
        return self._weigh(self.at.responses) @ self.at.responses.T

    def pulls(self) -> tuple[Array, Array]:
        """The Hessian by differences, since Gauss-Newton's is too rough for the risk."""
        solution, weighted = self.at.solution, self._weigh(self.at.residuals)[None]
        inner = self.at.times(solution.project(weighted)[0], solution.smooth(weighted).unknowns)
        return self._minus_hessian(), solution.project(self._weigh(self.at.responses) + inner)

    def _weigh(self, values: Array) -> Array:
        """The matrix of the criterion's quadratic form in Pz, times (..., n) vectors."""
        times = self.at.solution.errors_times
        return times(self.stakes / self.at.solution.sampling * times(values))


def starting_points(equations: Equations, total: float) -> list[Array]:
    """An even split of the `total` variance first; then other correlations, and uneven splits."""
    parameters = equations.parameters
    variances = np.array([parameter.bounds is None for parameter in parameters])
    even, correlations = total / variances.sum(), np.array([each.starts for each in parameters]).T
    starts = [
        np.where(variances, even, each) for each in correlations[: 1 if variances.all() else 3]
    ]
    for k in np.flatnonzero(variances) if variances.sum() > 1 else []:
        uneven = np.where(np.arange(len(parameters)) == k, 3 * total, even / 30)
        starts += [
            np.where(variances, uneven, each)
            for each in correlations[[0] if variances.all() else [0, 2]]
        ]
    return starts


def best_of(first: Criterion, others: list[Array]) -> tuple[Criterion, bool]:
    """Climb from the first point, and from the others where there may be several maxima."""
    n, space = first.at.solution.equations.n, first.space
    best = climb(first, space, ROUGH)[0]
    if n <= _EXHAUSTIVE or (n <= _DOUBTFUL and _has_a_weak_term(best)):
        rivals = [climb(first.moved(space.held(start)), space, ROUGH)[0] for start in others]
        best = max([best, *rivals], key=lambda each: each.value)
    return climb(best, space, 1e-16 if n <= _SMALL else 1e-9 if n <= _DOUBTFUL else ROUGH)


def _has_a_weak_term(point: Criterion) -> bool:
    """Whether a variance is within two standard errors of zero, so that its ρ is hardly fixed."""
    variances = point.space.is_variance
    clarity = point.parameters**2 * point.at.information.diagonal()
    return bool(not variances.all() and clarity[variances].min() < 4)

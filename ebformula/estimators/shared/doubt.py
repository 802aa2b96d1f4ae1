"""The uncertainty of the variances and correlations, and what it adds to the MSE."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebformula.findings import Component
from ebformula.numerics.arrays import Array
from ebformula.numerics.mixtures import normal_quantile
from ebformula.shared.criteria import Criterion
from ebformula.shared.derivatives import complex_slopes
from ebformula.shared.equations import Equations, Solution

_STEP = 0.5  # standard errors, for second differences


@dataclass(frozen=True, eq=False)
class Doubt:
    """About the maximum of a likelihood."""

    best: Criterion

    def _covariance(self, extra: Array | float) -> Array:
        """The inverse of the average information, plus a diagonal."""
        slope = self.best.space.slope(self.best.parameters)
        information = (self.best.at.information + np.diag(extra + 1e-9 / slope**2)) * np.outer(
            slope, slope
        )
        return np.linalg.inv(information) * np.outer(slope, slope)

    @cached_property
    def points(self) -> Array:
        """(2k + 1, k): a centre, and a step each way along k independent errors.

        All are within bounds: a correlation's error is damped near its bound, and the centre is
        moved away from a variance of zero.
        """
        space, parameters = self.best.space, self.best.parameters
        low, high = np.tanh(space.lower), np.tanh(space.upper)
        room = np.maximum(np.minimum(parameters - low, high - parameters), 1e-9)
        largest = 10 * (
            parameters[space.is_variance].sum() + np.median(self.best.at.solution.sampling)
        )
        covariance = self._covariance((_STEP / np.where(space.is_variance, largest, room)) ** 2)
        sd = np.sqrt(covariance.diagonal())
        steps = (
            _STEP
            * sd
            * np.linalg.cholesky(covariance / np.outer(sd, sd) + 1e-10 * np.eye(len(sd))).T
        )
        centre = np.where(space.is_variance, np.maximum(parameters, _STEP * sd), parameters)
        return np.array([centre, *map(space.held, [*(centre + steps), *(centre - steps)])])

    def stencil(self, solution: Solution) -> Array:
        """Each row's variance given every z but its own, at those points: (2k + 1, n)."""

        def at(point: Array) -> Array:
            same = np.array_equal(point, solution.parameters)
            return (
                solution if same else solution.equations.solve(point, solution.variance)
            ).cavity_variance()

        return np.array([at(point) for point in self.points])

    def components(self, alpha: float) -> dict[str, Component]:
        """The parameters as users know them, by the delta method."""
        equations, parameters = self.best.at.solution.equations, self.best.parameters
        space = self.best.space
        jacobian = complex_slopes(lambda x: reported(equations, x), parameters)
        # A correlation at its bound is taken as fixed there.
        fixed = ~space.is_variance & ~space.is_free(parameters)
        covariance = self._covariance(np.where(fixed, 1e30, 0))
        errors = np.sqrt(np.einsum("ab,ac,cb->b", jacobian, covariance, jacobian))
        values, found = estimates(self.best), {}
        for k, parameter in enumerate(equations.parameters):
            if parameter.bounds is None:
                ends = variance_interval(values[k], errors[k], equations.sizes[k] - 1, alpha)
            elif fixed[k]:
                errors[k], ends = np.nan, (np.nan, np.nan)
            else:
                reach = (
                    np.array([-1, 1]) * normal_quantile(alpha) * errors[k] / (1 - values[k] ** 2)
                )
                ends = tuple(np.clip(np.tanh(np.arctanh(values[k]) + reach), *parameter.bounds))
                # With a variance of zero, the data say nothing of its correlation.
                errors[k] = errors[k] if errors[k] < 10 else np.nan
            found[parameter.name] = Component(values[k], errors[k], *ends)
        return found


def reported(equations: Equations, parameters: Array) -> Array:
    """The parameters as users know them."""
    own = [
        term.reported(parameters[k])
        for term, k in zip(equations.terms, equations.shares, strict=True)
    ]
    return np.concatenate([*own, parameters[len(parameters) - equations.row_effect :]])


def estimates(best: Criterion) -> Array:
    """The same, with 0 for a variance that is at its bound."""
    equations, parameters = best.at.solution.equations, best.parameters
    values = reported(equations, parameters)
    at_zero = best.space.is_variance & ~best.space.is_free(parameters)
    return np.where(at_zero & (values < 1e-6 * best.space.units), 0, values)


def variance_interval(value: float, se: float, freedom: int, alpha: float) -> tuple[float, float]:
    """As for a balanced design, where variance + noise is a multiple of χ² (Satterthwaite 1946)."""
    from scipy.special import chdtri

    df = max(freedom, 2 * (value / se) ** 2, 1)
    total = se * np.sqrt(df / 2)
    low, high = value - total + total * df / chdtri(df, [alpha / 2, 1 - alpha / 2])
    return max(float(low), 0.0), float(high)


def mse_correction(stencil: Array, variance: Array) -> Array:
    """2·g3 − g4, as minus the second differences of the posterior variance.

    It cannot be negative, or take a posterior variance past σ² or past twice the prior's.
    """
    posterior = 1 / (1 / stencil + 1 / variance)
    bend = (posterior[0] - posterior[1:]).sum(axis=0) / _STEP**2
    return np.clip(bend, 0, np.minimum(variance - posterior[0], stencil[0]))


def prior_variance_error(stencil: Array) -> Array:
    """The standard error of each row's prior variance."""
    up, down = np.split(stencil[1:], 2)
    return np.linalg.norm(up - down, axis=0) / (2 * _STEP)

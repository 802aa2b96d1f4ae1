"""Newton's method for the parameters of shared terms, within their bounds."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from ebformula.numerics.arrays import Array, Mask
from ebformula.shared.equations import Equations

_LEAST = 1e-10  # a variance of zero, over its `unit`; at exactly 0 there would be no derivative
_LONGEST = 2.0  # step, in the working coordinates
_ROUNDS = 150
_FLAT = 1e-8  # a slope such as a correlation's, where its variance is zero
ROUGH = 1e-4  # a gain that leaves each parameter within 1% of a standard error


@dataclass(frozen=True, eq=False)
class Space:
    """Working coordinates: log(1 + variance/unit), and artanh of a correlation."""

    units: Array  # NaN for a correlation
    lower: Array
    upper: Array

    @classmethod
    def of(cls, equations: Equations, variance: Array) -> "Space":
        """A variance's unit is a small share of the noise in one of its nodes."""
        typical = np.median(variance) / 10
        units, bounds = [], []
        for parameter, size in zip(equations.parameters, equations.sizes, strict=True):
            is_variance = parameter.bounds is None
            units.append(typical * min(size / equations.n, 1) if is_variance else np.nan)
            bounds.append(
                (_LEAST, 150) if parameter.bounds is None else np.arctanh(parameter.bounds)
            )
        return cls(np.array(units), *np.array(bounds).T)

    @property
    def is_variance(self) -> Mask:
        """Which parameters are variances."""
        return ~np.isnan(self.units)

    def natural(self, point: Array) -> Array:
        """From the working coordinates."""
        return np.where(self.is_variance, self.units * np.expm1(point), np.tanh(point))

    def working(self, parameters: Array) -> Array:
        """To them, held within the bounds."""
        variance = np.log1p(np.maximum(parameters, 0) / self.units)
        point = np.where(
            self.is_variance, variance, np.arctanh(np.clip(parameters, -1 + 1e-12, 1 - 1e-12))
        )
        return np.clip(point, self.lower, self.upper)

    def held(self, parameters: Array) -> Array:
        """The parameters, within their bounds."""
        return self.natural(self.working(parameters))

    def capped(self, largest: float) -> "Space":
        """With no variance above `largest`."""
        upper = np.where(self.is_variance, np.log1p(largest / self.units), self.upper)
        return replace(self, upper=upper)

    def slope(self, parameters: Array) -> Array:
        """Of each parameter in its working coordinate."""
        return np.where(self.is_variance, parameters + self.units, 1 - parameters**2)

    def is_free(self, parameters: Array) -> Mask:
        """Which parameters are off their bounds."""
        point = self.working(parameters)
        return (point > self.lower + 1e-7) & (point < self.upper - 1e-5)

    def step(self, parameters: Array, gradient: Array, curvature: Array, reach: float) -> Array:
        """The best step in a box, for a gradient and curvature in the working coordinates."""
        from scipy.optimize import lsq_linear

        point = self.working(parameters)
        low, high = np.maximum(self.lower - point, -reach), np.minimum(self.upper - point, reach)
        root = np.linalg.cholesky(curvature + np.diag(1e-10 * curvature.diagonal() + 1e-12))
        target = np.linalg.solve(root, gradient)
        free = np.linalg.solve(root.T, target)
        if np.all((low <= free) & (free <= high)):
            return free
        return lsq_linear(root.T, target, (low, high), method="bvls", tol=1e-15).x


class Point(ABC):
    """A criterion to be maximised, in log-likelihood units, at some natural parameters."""

    @property
    @abstractmethod
    def parameters(self) -> Array:
        """Where it is."""

    @abstractmethod
    def moved(self, parameters: Array) -> Self:
        """The same criterion elsewhere."""

    @property
    @abstractmethod
    def value(self) -> float:
        """Its height."""

    @property
    @abstractmethod
    def gradient(self) -> Array:
        """Its gradient."""

    @property
    @abstractmethod
    def curvature(self) -> Array:
        """A positive semi-definite stand-in for minus its Hessian."""


AnyPoint = TypeVar("AnyPoint", bound=Point)


def climb(here: AnyPoint, space: Space, tolerance: float) -> tuple[AnyPoint, bool]:
    """Climb until a step promises less than `tolerance`. Also says whether that happened.

    Near the top, secant updates (BFGS) correct the stand-in, which would converge only linearly.
    """
    reach, learned = _LONGEST, None
    for _ in range(_ROUNDS):
        slope, point = space.slope(here.parameters), space.working(here.parameters)
        gradient = slope * here.gradient
        gradient[np.abs(gradient) < _FLAT] = 0
        curvature = here.curvature * np.outer(slope, slope) if learned is None else learned
        step = space.step(here.parameters, gradient, curvature, reach)
        if (promised := gradient @ step) < tolerance:
            return here, True
        there = here.moved(space.natural(point + step))
        if not there.value > here.value - 1e-11 * (1 + abs(here.value)):
            reach, learned = np.abs(step).max() / 3, None
            continue
        change, learned = gradient - space.slope(there.parameters) * there.gradient, None
        if promised < 3 and np.abs(step).max() < 0.5 and change @ step > 0:
            pushed = curvature @ step
            learned = curvature + np.outer(change, change) / (change @ step)
            learned -= np.outer(pushed, pushed) / max(float(pushed @ step), 1e-300) * (1 - 1e-9)
        here, reach = there, min(2 * reach, _LONGEST)
    return here, bool(promised < ROUGH)

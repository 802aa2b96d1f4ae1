"""Monotone shrinkage: weighted isotonic regression over the distinct variances."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ebformula.numerics.arrays import Array, Indices

_EXPONENTS = 800  # the range of powers of two that one call may use
_TIE = 1e-12  # variances that differ by rounding alone are one variance


@dataclass(frozen=True, eq=False)
class VarianceOrder:
    """The units in order of variance, on one rung for each distinct value."""

    order: Indices  # (n,)
    starts: Indices  # (K,) each rung's first place in that order
    rungs: Array  # (K,) its variance

    @classmethod
    def of(cls, variance: Array) -> "VarianceOrder":
        """Sort the units and find the ties."""
        order = np.argsort(variance)
        ordered = variance[order]
        starts = np.flatnonzero(np.diff(ordered, prepend=0) > _TIE * ordered)
        return cls(order, starts, ordered[starts])

    def pool(self, ordered: Array) -> Array:
        """Add up (..., n) values, given in order of variance, within each rung."""
        tied = len(self.starts) < len(self.order)
        return np.add.reduceat(ordered, self.starts, axis=-1) if tied else ordered

    def repeat(self, values: Array) -> Array:
        """Give each unit, in order of variance, the value of its rung."""
        if len(self.starts) == len(self.order):
            return values
        return np.repeat(values, np.diff(self.starts, append=len(self.order)), axis=-1)

    def read(self, steps: Array, variance: Array) -> Array:
        """Step functions at any variance: the rung at or below it, or else the lowest."""
        # Only the rungs at which a step changes are searched, and they are few.
        edges = np.flatnonzero((steps[:, 1:] != steps[:, :-1]).any(axis=0)) + 1
        place = np.searchsorted(self.rungs[edges] * (1 - _TIE), variance, side="right")
        return steps[:, np.append(0, edges)].take(place, axis=1)


def monotone_shrinkage(squares: Array, credit: Array) -> Array:
    """Minimise Σ b²·squares − 2b·credit over non-decreasing b in [0, 1], for (B, K) squares."""
    from scipy.optimize import isotonic_regression

    # A residual of exactly zero still pulls b upwards, but the library refuses a zero weight.
    weights = np.maximum(squares, 1e-14 * credit, order="C")
    targets = credit / weights
    # Many rows go through one call: each is lifted above the one before by a power of two, which
    # is exact and stops any pooling between them.
    lowest, highest = np.frexp([targets.min(axis=1), targets.max(axis=1)])[1]
    rises = highest - lowest + 1
    floors = np.cumsum(rises) - rises
    lifts = np.ldexp(1.0, floors % _EXPONENTS - lowest - _EXPONENTS // 2)[:, None]
    targets *= lifts
    edges = [0, *np.flatnonzero(np.diff(floors // _EXPONENTS)) + 1, len(targets)]
    for start, stop in pairwise(edges):
        joined = targets[start:stop].reshape(-1)
        joined[:] = isotonic_regression(joined, weights=weights[start:stop].ravel()).x
    return np.minimum(targets / lifts, 1)

"""Two views of the covariates: one for straight lines, and one for curves."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ebformula.numerics.arrays import Array, Indices

_TAIL = 0.05
_GAP = 4.0  # A value this many times further out than its neighbour is an outlier.
_EXTRAPOLATION = 0.5  # Widths of the training range over which lines are continued.
_EVEN_ENOUGH = 0.93  # A normal sample's correlation with its ranks is 0.98, an exponential's 0.87.
_WARP_WIDTHS = np.array([0.003, 0.01, 0.03, 0.1, 0.3])
_NO_WARP = 1e4  # The inverse hyperbolic sine is a straight line at this width.


@dataclass(frozen=True, eq=False)
class CovariateViews:
    """Covariates, one to a row.

    Attributes
    ----------
    linear : ndarray of shape (p, n)
        Standardised, with outliers pulled in.
    warped : ndarray of shape (p, n)
        In [0, 1], with long tails compressed.
    bases : dict
        Spline bases already computed, by column and length scale.
    """

    linear: Array
    warped: Array
    bases: dict[tuple[int, float], Array] = field(default_factory=dict, repr=False)

    def take(self, rows: slice | Indices) -> "CovariateViews":
        """Select observations."""
        return CovariateViews(self.linear[:, rows], self.warped[:, rows])


@dataclass(frozen=True)
class Encoder:
    """What the training data say about each column's range and shape.

    Attributes
    ----------
    low, high, mean, sd, origin, width : ndarray of shape (p, 1)
        The range without outliers, the moments, and the warp asinh((x - origin) / width).
    levels : ndarray of shape (p,)
        The number of distinct values.
    factors : tuple of tuple of int
        Runs of columns that are the dummies of one factor.
    """

    low: Array
    high: Array
    mean: Array
    sd: Array
    origin: Array
    width: Array
    levels: Indices
    factors: tuple[tuple[int, ...], ...]

    @property
    def skewed(self) -> Indices:
        """The columns whose two views differ in shape."""
        return np.flatnonzero(self.width < self.high - self.low)

    def encode(self, X: Array) -> CovariateViews:
        """Compute both views of an n × p matrix."""
        columns = np.ascontiguousarray(X.T)
        margin = _EXTRAPOLATION * (self.high - self.low)
        linear = (np.clip(columns, self.low - margin, self.high + margin) - self.mean) / self.sd
        start, stop = self._warp(self.low), self._warp(self.high)
        return CovariateViews(linear, np.clip((self._warp(columns) - start) / (stop - start), 0, 1))

    def _warp(self, columns: Array) -> Array:
        return np.arcsinh((columns - self.origin) / self.width)


def fit_encoder(X: Array) -> Encoder:
    """Learn the encoding of an n × p matrix whose columns all vary."""
    distinct = [np.unique(column) for column in X.T]
    low, high, origin, width = np.array([_shape(values) for values in distinct]).T[:, :, None]
    margin = _EXTRAPOLATION * (high - low)
    clipped = np.clip(X.T, low - margin, high + margin)
    mean, sd = clipped.mean(axis=1, keepdims=True), clipped.std(axis=1, keepdims=True)
    levels = np.array([len(values) for values in distinct])
    members = {int(j): np.flatnonzero(X[:, j] == high[j]) for j in np.flatnonzero(levels == 2)}
    factors = tuple(run for run in exclusive_runs(members, len(X)) if len(run) > 1)
    return Encoder(low, high, mean, sd, origin, width, levels, factors)


def exclusive_runs(members: Mapping[int, Indices], n: int) -> list[tuple[int, ...]]:
    """Group neighbouring columns that share no rows, given the rows in which each is set."""
    runs: list[list[int]] = []
    owner = np.full(n, -1)
    for column, rows in members.items():
        if not runs or (owner[rows] == len(runs)).any():
            runs.append([])
        runs[-1].append(column)
        owner[rows] = len(runs)
    return [tuple(run) for run in runs]


def _shape(values: Array) -> tuple[float, float, float, float]:
    """Find a column's range and warp from its sorted distinct values."""
    tail = int(np.ceil(_TAIL * len(values))) if len(values) > 5 else 0
    lower, upper = values[tail], values[-1 - tail]
    below = _tail_length(upper - values[tail::-1])
    above = _tail_length(values[-1 - tail :] - lower)
    inside = values[tail - below : len(values) - tail + above]
    low, high = inside[0], inside[-1]
    if len(inside) < 10 or _evenness(inside) > _EVEN_ENOUGH:
        return low, high, low, _NO_WARP * (high - low)
    origins = np.repeat([low, inside[len(inside) // 2]], len(_WARP_WIDTHS))
    widths = np.tile(_WARP_WIDTHS * (upper - lower), 2)
    best = np.argmax(_evenness(np.arcsinh((inside - origins[:, None]) / widths[:, None])))
    return low, high, origins[best], widths[best]


def _tail_length(distances: Array) -> int:
    """Count the steps out along a tail before one that multiplies the distance from the bulk."""
    return int(np.argmax(np.r_[distances[1:] > _GAP * distances[:-1], True]))


def _evenness(ordered: Array) -> Array:
    """Correlate sorted values with their ranks, along the last axis."""
    ranks = np.linspace(-1, 1, ordered.shape[-1])
    norms = ordered.std(axis=-1) * np.sqrt(len(ranks) * (ranks @ ranks))
    return np.asarray(ordered @ ranks / norms)

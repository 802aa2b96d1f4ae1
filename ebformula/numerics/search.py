"""The global search in the prior variance A, for a whole batch at once.

Every criterion here has its singularities at A ≤ −min σ², so in u = log(A + min σ²) it is analytic
in a wide strip, and 16 Chebyshev nodes on each panel of width 2 give it to about 12 digits. One
call of the criterion, on a grid that the whole batch shares, therefore fixes it everywhere; minima
and roots are then read off the interpolant. The grid moves with the units of the data.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from ebformula.numerics.arrays import Array, Indices

ORDER = 16
NODES: Array = chebyshev.chebpts2(ORDER)
TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(NODES, ORDER - 1))

_PANEL = 2.0
_STEPS = 128
_STEP = 2 / _STEPS
_SCAN = chebyshev.chebvander(np.arange(_STEPS) * _STEP - 1, ORDER - 1).T
_DEGREES = np.arange(ORDER)
_TO_POWERS = np.array(
    [np.pad(chebyshev.cheb2poly(np.eye(ORDER)[k]), (0, ORDER - 1 - k)) for k in range(ORDER)]
)
_DERIVATIVE = np.diag(_DEGREES[1:].astype(float), -1)


@dataclass(frozen=True, eq=False)
class Curve:
    """A batch of smooth functions of A ≥ `lower`, as piecewise Chebyshev series."""

    series: Array  # (B, panels, ORDER)
    lower: float
    shift: float

    @classmethod
    def through(
        cls, function: Callable[[Array], Array], upper: float, shift: float, lower: float = 0.0
    ) -> "Curve":
        """Interpolate `function`, which maps (G,) values of A to (B, G), in log(A + shift)."""
        panels = int(np.log((max(upper, lower) + shift) / (lower + shift)) / _PANEL + 1.05)
        u = _PANEL * (np.arange(panels)[:, None] + (NODES + 1) / 2)
        values = function(lower + (lower + shift) * np.expm1(u.ravel()))
        return cls(values.reshape(-1, panels, ORDER) @ TO_CHEBYSHEV.T, lower, shift)

    def __call__(self, variance: Array) -> Array:
        """The values at (B, J) points."""
        position = np.log1p((variance - self.lower) / (self.lower + self.shift)) / _PANEL
        panel = np.clip(position.astype(int), 0, self.series.shape[1] - 1)
        series = np.take_along_axis(self.series, panel[..., None], axis=1)
        return (series * chebyshev.chebvander(2 * (position - panel) - 1, ORDER - 1)).sum(axis=-1)

    def argmin(self) -> Array:
        """Each function's global minimiser, which may be exactly `lower`."""
        return self._refine(self._scan().argmin(axis=1), derivative=1)

    def root(self) -> Array:
        """The first point at which each function is at most zero."""
        return self._refine((self._scan() <= 0).argmax(axis=1), derivative=0)

    def window(self, height: float, halvings: int = 36) -> tuple[Array, Array]:
        """The shortest interval outside which each function stays above its minimum + `height`."""
        best = self.argmin()
        level = self(best[:, None]) + height
        inside = self._scan() <= level
        found, last = inside.any(axis=1), inside.shape[1] - 1
        centre = np.log1p((best - self.lower) / (self.lower + self.shift)) / _PANEL * _STEPS
        first = np.where(found, inside.argmax(axis=1), centre)
        final = np.where(found, last - inside[:, ::-1].argmax(axis=1), centre)
        inner = np.column_stack([first, final])
        outer = np.clip(inner + np.array([-1, 1]), 0, last + 1)
        for _ in range(halvings):
            middle = (inner + outer) / 2
            below = self(self._variance(middle / _STEPS)) <= level
            inner, outer = np.where(below, middle, inner), np.where(below, outer, middle)
        ends = self._variance(outer / _STEPS)
        return ends[:, 0], ends[:, 1]

    def _scan(self) -> Array:
        return (self.series.reshape(-1, ORDER) @ _SCAN).reshape(len(self.series), -1)

    def _variance(self, position: Array) -> Array:
        return self.lower + (self.lower + self.shift) * np.expm1(_PANEL * position)

    def _refine(self, start: Indices, derivative: int) -> Array:
        """Newton's method for a zero of the function or its slope, within a step of the start."""
        panel, step = np.divmod(start, _STEPS)
        powers = self.series[np.arange(len(start)), panel] @ _TO_POWERS
        # Signed so that the zero sought is one at which the polynomial rises.
        polynomial = powers @ _DERIVATIVE if derivative else -powers
        both = np.stack([polynomial, polynomial @ _DERIVATIVE])
        x = step * _STEP - 1
        low, high = x - _STEP * (start > 0), x + _STEP
        for _ in range(4):
            value, slope = (both * np.vander(x, ORDER, increasing=True)).sum(axis=-1)
            x = np.minimum(np.maximum(x - value / np.where(slope > 0, slope, np.inf), low), high)
        return self._variance(panel + (x + 1) / 2)

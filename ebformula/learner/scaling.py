"""Remove units and row order from the data.

The learner makes discrete choices, which a rounding error could tip. So standardised values are
rounded to single precision: the same data in other units then arrive as the very same numbers.
"""

from dataclasses import dataclass

import numpy as np

from ebformula.numerics.arrays import Array, Indices

_NEGLIGIBLE = 1e-6
_RESOLUTION = 8 * np.finfo(float).eps


@dataclass(frozen=True)
class Scaling:
    """A centre and a signed scale, for a vector or for each column of a matrix."""

    centre: Array
    scale: Array

    def remove(self, values: Array) -> Array:
        """Standardise values."""
        return rounded((values - self.centre) / self.scale)

    def restore(self, values: Array) -> Array:
        """Undo `remove`."""
        return self.centre + self.scale * values


def rounded(values: Array) -> Array:
    """Round to single precision, saturating rather than overflowing."""
    return np.clip(values, -1e30, 1e30).astype(np.float32).astype(np.float64)


def varies(values: Array) -> Indices:
    """Return the columns whose values differ by more than a rounding error."""
    low, high = values.min(axis=0), values.max(axis=0)
    return np.flatnonzero(high - low > _RESOLUTION * np.maximum(np.abs(low), np.abs(high)))


def scaling_of(values: Array) -> Scaling:
    """Measure the median and the mean absolute deviation from it, which must not be zero."""
    centre = np.median(values, axis=0)
    return Scaling(centre, np.abs(values - centre).mean(axis=0))


def oriented_scaling_of(X: Array, y: Array) -> Scaling:
    """Measure each column's units, signed so that its long tail is on the right.

    A symmetric column is signed to rise with the standardised response y.
    """
    scaling = scaling_of(X)
    centred = (X - X.mean(axis=0)) / scaling.scale
    skew = np.einsum("ij,ij,ij->j", centred, centred, centred) / len(y)
    direction = np.where(np.abs(skew) > _NEGLIGIBLE, skew, y @ centred / len(y))
    return Scaling(
        scaling.centre, np.where(direction < -_NEGLIGIBLE, -scaling.scale, scaling.scale)
    )


def canonical_shuffle(X: Array, y: Array, variance: Array, rng: np.random.Generator) -> Indices:
    """Order the rows at random, in a way that depends on their contents and not on their places."""
    fingerprint = X @ rng.normal(size=X.shape[1])
    return np.lexsort((fingerprint, variance, y))[rng.permutation(len(y))]

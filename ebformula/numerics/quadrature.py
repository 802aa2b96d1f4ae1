"""One count under a normal prior on its link scale, by Gauss-Hermite quadrature about the mode."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ebformula.numerics.arrays import Array
from ebformula.numerics.families import Family

# Where the prior is this much narrower than the likelihood, differences of posterior and prior
# moments have lost their digits, and their limits at A = 0 take over.
_NARROW = 1e-5
CELLS = 48
_DEPTH = 13.0  # how far the log density falls before the cells end


def node_count(A: float) -> int:
    """Nodes for about eight digits up to A = 4, and four at 16: a wide prior skews a posterior."""
    return int(np.clip(2 * np.ceil(2 + 11 * np.sqrt(A)), 6, 60))


@cache
def hermite(count: int) -> tuple[Array, Array]:
    """Nodes, and the logs of weights that integrate a function over the line, over √(2π)."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, np.log(weights / weights.sum()) + nodes**2 / 2


@dataclass(frozen=True, eq=False)
class LinkPosterior:
    """The posteriors of t ~ N(mean, A) given y, for flat arrays of k units."""

    family: Family
    y: Array
    size: Array
    mean: Array
    A: Array
    mode: Array
    sd: Array  # from the curvature at the mode

    @classmethod
    def of(cls, family: Family, y: Array, size: Array, mean: Array, A: Array) -> "LinkPosterior":
        """Find the modes by Newton's method. The arguments broadcast, and are then flattened."""
        y, size, mean, A = (x.ravel() for x in np.broadcast_arrays(y, size, mean, A))
        own = family.smoothed_rate(y, size)
        # A count of zero says only that the rate is low, so it must not draw the start upwards.
        pull = A * np.clip(np.minimum(y, size * family.variance(own)), 0, None)
        mode = mean + pull / (1 + pull) * (family.link(own) - mean)
        for _ in range(100):
            rate = family.rate(mode)
            shrinkage = 1 / (1 + A * size * family.variance(rate))
            step = (A * (y - size * rate) - (mode - mean)) * shrinkage
            mode = mode + np.clip(step, -1, 1)
            if np.all(step**2 <= 1e-6 * A * shrinkage + 1e-28):
                break
        return cls(family, y, size, mean, A, mode, np.sqrt(A * shrinkage))

    def log_density(self, nodes: Array) -> tuple[Array, Array]:
        """The (J, k) points mode + sd·node, and the log posterior there less that at the mode."""
        x, A = nodes[:, None], np.maximum(self.A, 1e-200)
        points = self.mode + self.sd * x
        logs = self.family.cumulant(points)
        logs -= self.family.cumulant(self.mode)
        logs *= -self.size
        curvature = np.where(self.A > 0, self.sd**2 / A, 1)
        logs += np.column_stack([nodes, -(nodes**2) / 2]) @ np.stack(
            [self.sd * (self.y - (self.mode - self.mean) / A), curvature]
        )
        return points, logs

    def weights(self, count: int) -> tuple[Array, Array, Array]:
        """The (J, k) points and their posterior weights, and the (k,) log marginal likelihoods.

        The likelihoods lack the family's constant.
        """
        nodes, log_weights = hermite(count)
        points, logs = self.log_density(nodes)
        logs += log_weights[:, None]
        weights = np.exp(np.clip(logs, -300, 300, out=logs), out=logs)
        total, A = weights.sum(axis=0), np.maximum(self.A, 1e-200)
        weights /= total
        peak = self.y * self.mode - self.size * self.family.cumulant(self.mode)
        width = np.where(self.A > 0, self.sd / np.sqrt(A), 1)
        return points, weights, peak - (self.mode - self.mean) ** 2 / A / 2 + np.log(total * width)

    def cells(self) -> tuple[Array, Array, Array]:
        """Equal cells that hold all the mass: their (J, k) centres and weights, and (k,) widths."""
        family, A = self.family, np.maximum(self.A, 1e-200)
        top = family.cumulant(self.mode)

        def fall(steps: Array) -> Array:
            prior = steps * (2 * (self.mode - self.mean) + steps) / (2 * A)
            return self.size * (family.cumulant(self.mode + steps) - top) - self.y * steps + prior

        # The log density is concave, so Newton's method reaches each end from outside.
        ends = np.array([[-1], [1]]) * np.sqrt(2 * _DEPTH) * self.sd
        for _ in range(4):
            points = self.mode + ends
            slope = self.size * family.rate(points) - self.y + (points - self.mean) / A
            ends = ends * np.clip(1 - (fall(ends) - _DEPTH) / (slope * ends), 0.3, 3)
        width = (ends[1] - ends[0]) / CELLS
        steps = ends[0] + width * (np.arange(CELLS)[:, None] + 0.5)
        weights = np.exp(-np.clip(fall(steps), -300, 300))
        return self.mode + steps, weights / weights.sum(axis=0), width

    def quantiles(self, levels: list[float]) -> Array:
        """(len(levels), k) quantiles of t, by linear interpolation of normal scores."""
        from scipy.special import ndtri

        centres, weights, width = self.cells()
        below, found = np.clip(weights.cumsum(axis=0), 1e-300, 1 - 1e-16), []
        for level in levels:
            cell = np.clip((below < level).sum(axis=0, keepdims=True), 1, CELLS - 2)
            low, high = (ndtri(np.take_along_axis(below, k, axis=0)[0]) for k in (cell - 1, cell))
            share = (ndtri(level) - low) / np.maximum(high - low, 1e-9)
            found.append(centres[0] + width * (cell[0] + np.clip(share, -1, 2) - 0.5))
        return np.array(found)

    def derivatives(self, count: int) -> Array:
        """The log marginal likelihood and its first four derivatives in the prior mean: (5, k).

        They are the posterior's cumulants, less the prior's, over powers of A.
        """
        _, weights, value = self.weights(count)
        m1, m2, m3, m4 = hermite(count)[0] ** np.arange(1, 5)[:, None] @ weights
        second = m2 - m1**2
        third = m3 - m1 * (3 * second + m1**2)
        fourth = m4 - 3 * second**2 - m1 * (4 * third + m1 * (6 * second + m1**2))
        A = np.maximum(self.A, 1e-60)
        ratio = self.sd / A
        square = ratio**2
        slope = (self.mode - self.mean) / A + ratio * m1
        found = np.stack(
            [value, slope, square * second - 1 / A, square * ratio * third, square**2 * fourth]
        )
        narrow = np.flatnonzero(self.sd**2 >= (1 - _NARROW) * self.A)
        rate, size = self.family.rate(self.mode[narrow]), self.size[narrow]
        variance, bend = self.family.variance(rate), 1 / self.family.largest_rate
        found[1, narrow] = self.y[narrow] - size * rate
        shapes = np.stack([np.ones(len(rate)), 1 - 2 * bend * rate, 1 - 6 * bend * variance])
        found[2:, narrow] = -size * variance * shapes
        return found

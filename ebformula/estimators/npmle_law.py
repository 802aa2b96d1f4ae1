"""The law on a grid that maximises the likelihood of some readings."""

from dataclasses import dataclass

import numpy as np

from ebformula.error_models.trials import Trials
from ebformula.numerics.arrays import Array, pieces
from ebformula.numerics.quadrature import LinkPosterior, node_count
from ebformula.numerics.simplex import mixture_weights

GAP = 1e-6
_DEFAULT_GRID = 300
_CELLS = 40_000_000  # the largest likelihood matrix; beyond it, nearly equal units are merged
_COUNT_CELLS = 10_000_000  # the same for counts, of which an even sample is taken instead
_FLOOR = -150  # keeps products of two likelihoods clear of underflow, which is slow


@dataclass(frozen=True, eq=False)
class Readings:
    """Standardised effects u_i, each seen as a value with a normal error."""

    values: Array
    errors: Array

    def fit_law(self, grid: Array | None, blur: float = 0.0) -> tuple[Array, float]:
        """The weights, places and variances of the components in use, and the duality gap."""
        width = 0.0
        if grid is None:
            grid, width = _lattice(self.values, np.hypot(self.errors, blur**0.5))
        width = max(width, blur**0.5)
        likelihoods, counts, start = self.likelihoods(grid, width)
        weights, gap = mixture_weights(likelihoods, counts, start / start.sum(), GAP)
        used = weights > 0
        return np.stack([weights[used], grid[used], np.full(used.sum(), width**2)]), gap

    def likelihoods(self, grid: Array, width: float) -> tuple[Array, Array, Array]:
        """A column for each kind of unit, the count of that kind, and weights to start from."""
        values, errors, counts = _merge(
            self.values, np.hypot(self.errors, width), _CELLS // len(grid)
        )
        edges = (grid[1:] + grid[:-1]) / 2
        closest = ((values - grid[np.searchsorted(edges, values)]) / errors) ** 2
        likelihoods = np.empty((len(grid), len(values)))
        for rows in pieces(len(values), len(grid)):
            distance = ((values[rows] - grid[:, None]) / errors[rows]) ** 2
            likelihoods[:, rows] = np.exp(np.maximum((closest[rows] - distance) / 2, _FLOOR))
        rough = _round(values, np.maximum(2 * errors, np.ptp(values) / 100))
        start = np.bincount(np.searchsorted(edges, rough), counts, len(grid))
        return likelihoods, counts, start.astype(float)


@dataclass(frozen=True, eq=False)
class CountReadings(Readings):
    """Counts whose link is location + scale·u. The values and errors only place the grid."""

    trials: Trials
    y: Array
    location: Array
    scale: Array

    @classmethod
    def of(cls, trials: Trials, z: Array, location: Array, scale: Array) -> "CountReadings":
        """A count at either end of its range says only that its link is beyond some point."""
        family, y, location = trials.family, trials.events(z), location + trials.offset
        rates = family.smoothed_rate(np.clip(y, 0, trials.size * family.largest_rate), trials.size)
        values = family.link(rates) - location
        values = np.where(z <= 0, np.minimum(values, 0) - 3, values)
        values = np.where(z >= family.largest_rate, np.maximum(values, 0) + 3, values)
        errors = np.minimum(trials.size * family.variance(rates), 1e30) ** -0.5
        return cls(values / scale, np.minimum(errors, 1) / scale, trials, y, location, scale)

    def likelihoods(self, grid: Array, width: float) -> tuple[Array, Array, Array]:
        """The exact ones, by quadrature if the components have a width."""
        kept = np.lexsort([self.errors, self.values])[
            :: len(self.y) * len(grid) // _COUNT_CELLS + 1
        ]
        family, logs = self.trials.family, np.empty((len(grid), len(kept)))
        count = node_count((width * self.scale.max()) ** 2) if width else 1
        for part in pieces(len(kept), len(grid) * count):
            rows = kept[part]
            y, size, scale = self.y[rows], self.trials.size[rows], self.scale[rows]
            links = self.location[rows] + scale * grid[:, None]
            if width:
                posterior = LinkPosterior.of(family, y, size, links, (width * scale) ** 2)
                logs[:, part] = posterior.weights(count)[2].reshape(links.shape)
            else:
                logs[:, part] = y * links - size * family.cumulant(links)
        logs -= logs.max(axis=0)
        start = np.bincount(logs.argmax(axis=0), minlength=len(grid)).astype(float)
        return np.exp(np.maximum(logs, _FLOOR)), np.ones(len(kept)), start


def _round(values: Array, steps: Array) -> Array:
    """Round each value by at most its step, onto lattices that nest in one another."""
    unit = steps.min()
    spacing = unit * 2 ** np.floor(np.log2(steps / unit) + 1e-9)
    return np.round(values / spacing) * spacing


def _lattice(values: Array, errors: Array) -> tuple[Array, float]:
    """Grid points wherever there are data, and the width that each needs to cover its cell."""
    finest, least = errors.min() / 4, np.quantile(errors, 0.25) / 4
    span = np.linspace(values.min(), values.max(), 64)
    points, steps = np.append(values, span), np.append(errors / 4, np.full(64, least))
    spacing = finest
    while len(grid := np.unique(_round(points, np.maximum(steps, spacing)))) > _DEFAULT_GRID:
        spacing *= 2
    return grid, 0.6 * spacing * (spacing > finest)


def _merge(values: Array, errors: Array, most: int) -> tuple[Array, Array, Array]:
    """At most `most` units, with counts: those within a small share of an error become one."""
    if len(values) <= most:
        return values, errors, np.ones(len(values))
    for share in 0.01 * 1.5 ** np.arange(60):
        band = np.round(np.log(errors / errors.min()) / share)
        place = np.round(values / (share * errors.min() * np.exp(share * band)))
        keys = (place - place.min()) * (band.max() + 1) + band
        if len(cells := np.unique(keys)) <= most:
            break
    cell = np.searchsorted(cells, keys)
    counts = np.bincount(cell).astype(float)
    return np.bincount(cell, values) / counts, np.bincount(cell, errors) / counts, counts

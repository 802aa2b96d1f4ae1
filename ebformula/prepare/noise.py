"""The law of the rows' errors, from which the estimates' covariance follows.

If every unit has many draws, the residuals speak for themselves, as in the sandwich estimator.
Otherwise the working model is used, scaled by each unit's variance once that is pooled with the
others'. Large units then keep nearly their own, less what their estimates' noise put into it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from ebformula.error_models.pooling import Evidence, Pool
from ebformula.errors import InputError, warn
from ebformula.numerics.arrays import Array, Indices
from ebformula.prepare.records import Grouping
from ebformula.prepare.residuals import Source, left_over
from ebformula.prepare.spread import Spread
from ebformula.prepare.within import MAX_ENTRIES, Within
from ebformula.sample import Units

ENOUGH = 30  # degrees of freedom, at which a standard error is right to about 13%
_ENOUGH_TERMS = 5  # effective terms in a sum of squares; 30 normal draws give about 10
_CLUSTERS_PER_UNIT = 10  # with fewer, a sandwich's covariances between units are mostly noise
_PROBES = 8  # the units whose estimates lean most on the slopes
_MOST_FITTED = 0.1  # of the variance of the errors that an estimate leans on
_FEW = 10  # degrees of freedom in all, below which even the pooled variance is a guess
_MOST_SHARED = 0.95  # of the cell effects' variance, so that no contrast is taken as exact


@dataclass(frozen=True, eq=False)
class Membership:
    """The rows' places in the whole table, which the outcomes have in common."""

    rows: Indices
    count: int
    clusters: Grouping | None = None
    cells: Grouping | None = None


class Noise:
    """One regression's errors. `shape` is the working variance of each row, up to a factor."""

    def __init__(self, fit: Within, places: Membership, shape: Array) -> None:
        self.fit, self.places = fit, places
        self.cells = None if places.cells is None else places.cells.used()
        self.spread = Spread.of(fit, self.cells, shape)
        self.is_crossed = False
        if self.cells is not None and places.clusters is not None:
            self._cluster_of = self.cells.parents(places.clusters)
            units_in = np.bincount(self._cluster_of).astype(float)
            self.is_crossed, self._clusters = units_in.max() > 1, np.count_nonzero(units_in)
            if min(units_in @ units_in, len(fit.unit) ** 2) > MAX_ENTRIES:
                raise InputError(
                    f"The clusters of {places.clusters.name!r} each span so many units that the "
                    "covariance would exhaust memory. Put that factor among the covariates instead."
                )

    @cached_property
    def pooled(self) -> tuple[Array, Array]:
        """Each unit's `ratio` once pooled, and the degrees of freedom that it then has."""
        spread, z = self.spread, self.fit.estimates
        # The pool counts in draws, so the working variances are put on that scale.
        one_draw = np.median(spread.working * spread.draws.size)
        evidence = Evidence(spread.ratio * one_draw, spread.df, one_draw / spread.working)
        X = np.ones((len(z), 1))
        pool = Pool.learn(evidence, z, X, Units(spread.working, X).basis)
        variance, doubt, _ = pool.variances(evidence, z, X)
        df = 2 / np.maximum(doubt + pool.level_variance, 2 / spread.df.sum())
        return variance / one_draw, np.maximum(df, spread.df)

    def is_sound(self) -> bool:
        """Whether every unit's own residuals are enough."""
        spread = self.spread
        if self.is_crossed and self._clusters < _CLUSTERS_PER_UNIT * len(spread.df):
            return False
        is_large = spread.df.min() >= ENOUGH and spread.rests_on(_ENOUGH_TERMS).all()
        return bool(is_large) and not self._leans_on_few()

    def warn_if_guessed(self) -> None:
        """Say so if all the units together say little about the variance."""
        if (total := self.spread.df.sum()) < _FEW:
            warn(
                f"The levels of {self.fit.unit.name!r} have only {total:.3g} degrees of freedom "
                "in all, so even their pooled variance is a rough guess, and intervals that take "
                "it as known will be too short."
            )

    def sandwich(self, inflation: float | None = None) -> dict[str, Source]:
        """The residuals as shocks, with their variances multiplied or else made unbiased."""
        places, spread, draws = self.places, self.spread, self.spread.draws
        stated = draws.unit.sums((draws.share * draws.residual) ** 2)
        factor = inflation or (spread.ratio * spread.working / stated)[self.fit.unit.codes]
        loadings = self.fit.residuals * np.sqrt(factor)
        if places.clusters is None:
            return {"residual": Source(places.rows, places.count, loadings)}
        return {"residual": Source(places.clusters.codes, len(places.clusters), loadings)}

    def modelled(self) -> dict[str, Source]:
        """The working model's shocks, with the pooled variances."""
        places, spread, scale = self.places, self.spread, self.pooled[0][self.fit.unit.codes]
        found = {"row": Source(places.rows, places.count, np.sqrt(scale * spread.row_variances))}
        if places.cells is not None and places.clusters is not None:
            shared, effect = self._shared_part(), scale * spread.cell_variance
            parts = {"cell": (places.cells, 1 - shared), "cluster": (places.clusters, shared)}
            for name, (groups, part) in parts.items():
                found[name] = Source(groups.codes, len(groups), np.sqrt(part * effect))
        return found

    def _shared_part(self) -> float:
        """The share of the cell effects' variance that is common to a cluster's units."""
        if not self.is_crossed or not self.spread.cell_variance:
            return 0.0
        draws = self.spread.draws
        kept = np.sqrt(np.maximum(1 - draws.share, 0))
        scaled = draws.residual / np.sqrt(self.pooled[0])[draws.unit.codes]
        observed, expected = (
            np.sum(np.bincount(self._cluster_of, x) ** 2) - x @ x for x in (kept * scaled, kept**2)
        )
        part = observed / (expected * self.spread.cell_variance) if expected > 1e-9 else 0
        return float(np.clip(part, 0, _MOST_SHARED))

    def _leans_on_few(self) -> bool:
        """Whether an estimate turns on rows that the fit follows: a few movers."""
        fit, clusters = self.fit, self.places.clusters
        leaning = np.sum(fit.gaps * fit.reach, axis=1) * fit.unit.sums(fit.weights)
        worst = np.argsort(leaning)[-_PROBES:]
        worst = worst[leaning[worst] > _MOST_FITTED]
        if not len(worst):
            return False
        leverage = 1 - fit.weights * left_over(fit, Source.of_rows(1 / fit.weights), None)[0]
        for unit in worst:
            terms = fit.influence(unit) ** 2 / fit.weights
            shares = (terms if clusters is None else clusters.sums(terms)) / terms.sum()
            if terms @ leverage > _MOST_FITTED * terms.sum() or shares @ shares > 2 / ENOUGH:
                return True
        return False


def correlations(noises: Sequence[Noise]) -> dict[str, Array]:
    """For each kind of modelled shock, its correlations across outcomes, pooled over the units."""
    m = len(noises)
    rows, cells = np.eye(m), np.eye(m)
    for a, b in combinations(range(m), 2):
        rows[a, b], cells[a, b] = rows[b, a], cells[b, a] = _correlation(noises[a], noises[b])
    rows, cells = _nearest_correlation(rows), _nearest_correlation(cells)
    return {"row": rows, "cell": cells, "cluster": cells}


def _correlation(first: Noise, second: Noise) -> tuple[float, float]:
    """That of two outcomes' row errors, and that of their cell effects."""
    pair = first, second
    both = np.intersect1d(first.places.rows, second.places.rows, True, return_indices=True)[1:]
    inside = [_inside(each)[rows] for each, rows in zip(pair, both, strict=True)]
    of_rows = _cosine(*inside)
    if first.cells is None or second.cells is None:
        return of_rows, 0.0
    effects = np.sqrt(first.spread.cell_variance * second.spread.cell_variance)
    common = np.intersect1d(first.cells.levels, second.cells.levels, True, return_indices=True)[1:]
    if not effects or not len(common[0]):
        return of_rows, of_rows
    # The cells' mean residuals carry the row errors' covariance too, which is taken out.
    residuals, variances, parts = [], [], []
    for each, rows, chosen in zip(pair, both, common, strict=True):
        assert each.cells is not None
        draws, weights = each.spread.draws, each.fit.weights
        part = weights / each.cells.sums(weights)[each.cells.codes]
        part *= np.sqrt(each.spread.row_variances)
        variance = each.cells.sums(part**2) + each.spread.cell_variance
        residuals.append(
            (draws.residual / np.sqrt(variance * each.pooled[0][draws.unit.codes]))[chosen]
        )
        variances.append(variance[chosen])
        parts.append(part[rows])
    scale = 1 / np.sqrt(variances[0] * variances[1])
    overlap = first.cells.take(both[0]).sums(parts[0] * parts[1])[common[0]]
    weights = 1 - first.spread.draws.share[common[0]]
    if not weights.sum() > 0:
        return of_rows, of_rows
    rest = _cosine(*residuals) - of_rows * np.average(overlap * scale, weights=weights)
    return of_rows, float(np.clip(rest / np.average(effects * scale, weights=weights), -1, 1))


def _inside(noise: Noise) -> Array:
    """The residuals about their cells' means, over their units' standard deviations."""
    residuals = noise.fit.residuals
    if noise.cells is not None:
        residuals = residuals - noise.spread.draws.residual[noise.cells.codes]
    return residuals / np.sqrt(noise.pooled[0])[noise.fit.unit.codes]


def _cosine(first: Array, second: Array) -> float:
    size = np.linalg.norm(first) * np.linalg.norm(second)
    return float(first @ second / size) if size else 0.0


def _nearest_correlation(matrix: Array) -> Array:
    """Correlations that were found pair by pair need not be consistent until this is done."""
    values, vectors = np.linalg.eigh(matrix)
    matrix = (vectors * np.maximum(values, 1e-6)) @ vectors.T
    return matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))

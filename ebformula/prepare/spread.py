"""What each unit's own residuals say about the variance of its mean.

A draw is a row, or with clusters a cell: one cluster's rows in one unit. With p its share of the
unit's weight and r its mean residual, the sandwich variance is Q = Σ p²r². That is too small: by
half with two draws, and zero with one. So, as Bell and McCaffrey (2002) do, Q is divided by its
expectation under a working model, which also gives Satterthwaite's degrees of freedom. The
working model has an error for each row, and an effect for each cell.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.numerics.arrays import Array, Mask
from ebformula.prepare.records import Grouping
from ebformula.prepare.residuals import Source, left_over
from ebformula.prepare.within import Within

_NEGLIGIBLE = 0.002  # the slopes' share of the degrees of freedom, below which it is not traced
_ROUNDING = 1e-9  # what is left of a unit's freedom, or of its variance, when nothing is
_SPENT = 1e-6  # the same, where the slopes have taken it
_EXACT = 1e-13  # residuals this small beside y are rounding errors

# The variances of a row's error, of a cell's effect and of each draw, and each unit's expected Q.
Model = tuple[float, float, Array, Array]


@dataclass(frozen=True, eq=False)
class Draws:
    """The independent draws of a fit."""

    unit: Grouping  # with a row for each draw
    share: Array
    residual: Array

    @classmethod
    def of(cls, fit: Within, cells: Grouping | None) -> "Draws":
        """The cells, or else the rows."""
        unit, weights, residual = fit.unit, fit.weights, fit.residuals
        if cells is not None:
            unit = Grouping(unit.name, cells.parents(unit), unit.levels)
            weights = cells.sums(weights)
            residual = cells.sums(fit.weights * residual) / weights
        return cls(unit, weights / unit.sums(weights)[unit.codes], residual)

    @property
    def size(self) -> Array:
        """Kish's effective number of draws."""
        return _whole(1 / self.unit.sums(self.share**2))

    def expect(self, variances: Array) -> tuple[Array, Array, Array]:
        """If the draws have these variances: the mean's variance, and Q's mean and freedom."""
        sums, a = self.unit.sums, self.share**2
        av = a * variances
        total, first, second = sums(av), sums(a), sums(av * self.share)
        expected = total * (1 + first) - 2 * second
        # Half Q's variance is Σ a_c a_d Cov(r_c, r_d)², which expands into these sums.
        fourth = sums(av**2)
        half = fourth + 2 * total * sums(av * a) - 4 * sums(av**2 * self.share)
        half += total**2 * first**2 - 4 * total * first * second + 2 * (first * fourth + second**2)
        most = sums() - 1
        freedom = np.clip(expected**2 / np.maximum(half, 1e-300), np.minimum(most, 1), most)
        return total, expected, np.where(expected > _ROUNDING * total, _whole(freedom), 0)


@dataclass(frozen=True, eq=False)
class Spread:
    """The working model, and each unit's evidence against it."""

    draws: Draws
    row_variances: Array
    cell_variance: float
    working: Array  # the variance of each unit's mean under the model
    ratio: Array  # Q over its expectation: unbiased for the true variance over the working one
    df: Array

    @classmethod
    def of(cls, fit: Within, cells: Grouping | None, shape: Array) -> "Spread":
        """Fit the working model, in which the rows' variances are proportional to `shape`."""
        draws = Draws.of(fit, cells)
        if len(draws.share) == len(fit.unit) or fit.freedom <= 0:
            raise _no_freedom(fit, cells)
        observed = draws.unit.sums((draws.share * draws.residual) ** 2)
        size = fit.unit.sums(np.abs(fit.records.y)) / fit.unit.sums()
        observed[observed * draws.unit.sums() < (_EXACT * size) ** 2] = 0
        # Where every response is the same, as all 0, the covariates alone make the residuals.
        observed[_is_constant(fit.records.y, fit.unit)] = 0
        row, cell, variances, expected = (
            _of_rows(fit, draws, shape)
            if cells is None
            else _of_cells(fit, draws, cells, shape, observed)
        )
        working, unadjusted, df = draws.expect(variances)
        retained = np.divide(expected, unadjusted, out=np.zeros(len(df)), where=df > 0)
        df = _whole(df * np.where(retained > _SPENT, np.minimum(retained, 1), 0))
        ratio = np.divide(observed, expected, out=np.zeros(len(df)), where=df > 0)
        if not df.any() and observed.any():
            raise _no_freedom(fit, cells)
        if not ratio.any():
            raise InputError(
                f"The response does not vary within any level of {fit.unit.name!r}, once the "
                "covariates are allowed for, so its sampling variance cannot be estimated."
            )
        return cls(draws, row * shape, cell, working, ratio, df)

    def rests_on(self, least: float) -> Mask:
        """Whether Q is spread over this many draws, and not made by a few events or outliers."""
        terms = (self.draws.share * self.draws.residual) ** 2
        sums = self.draws.unit.sums
        terms /= np.maximum(sums(terms), 1e-300)[self.draws.unit.codes]
        return (self.ratio > 0) & (least * sums(terms**2) <= 1)


def likelier_shape(fit: Within) -> Array:
    """Equal variances, as with survey weights, or 1/weight, as with means of many observations."""
    draws, best = Draws.of(fit, None), []
    rows = (draws.share < 1 - _ROUNDING**0.5) & (fit.residuals != 0)
    shapes = [np.ones(len(rows)), fit.weights.mean() / fit.weights]
    if not rows.any() or np.ptp(fit.weights) == 0:
        return shapes[0]
    for shape in shapes:
        of_mean = draws.unit.sums(draws.share**2 * shape)[draws.unit.codes]
        variances = (shape * (1 - 2 * draws.share) + of_mean)[rows]
        best.append(
            np.log(variances).mean() + np.log(np.mean(fit.residuals[rows] ** 2 / variances))
        )
    return shapes[int(np.argmin(best))]


def cells_of(unit: Grouping, clusters: Grouping) -> Grouping:
    """Each cluster's rows in each unit."""
    codes, keys = pd.factorize(clusters.codes.astype(np.int64) * len(unit) + unit.codes)
    return Grouping(clusters.name, codes, pd.Index(keys))


def one_cluster_each(unit: str, clusters: str) -> InputError:
    """The error for clusters that hold whole units."""
    return InputError(
        f"Each level of {unit!r} lies in one cluster of {clusters!r}. Errors clustered on the "
        "factor itself, or on a coarser one, are zero in theory, since its residuals sum to zero. "
        f"Cluster on something that varies within {unit!r}, or not at all. For what the levels in "
        "a coarser group share, shrink with a term such as (1|school)."
    )


def _no_freedom(fit: Within, cells: Grouping | None) -> InputError:
    if cells is not None and len(cells) == len(fit.unit):
        return one_cluster_each(fit.unit.name, cells.name)
    return InputError(
        f"No level of {fit.unit.name!r} has more {'rows' if cells is None else 'clusters'} than "
        "the regression uses up, so the sampling variance cannot be estimated. Drop terms, or use "
        "larger units."
    )


def _is_constant(y: Array, unit: Grouping) -> Mask:
    example = np.empty(len(unit))
    example[unit.codes] = y
    return unit.sums(np.abs(y - example[unit.codes])) == 0


def _whole(values: Array) -> Array:
    """Counts without their rounding errors."""
    return np.where(np.abs(values - values.round()) < 1e-9 * values, values.round(), values)


def _are_slopes_negligible(fit: Within, draws: Draws) -> bool:
    return fit.swept is fit.unit and fit.rank <= _NEGLIGIBLE * (len(draws.share) - len(fit.unit))


def _of_rows(fit: Within, draws: Draws, shape: Array) -> Model:
    """The working model without clusters, whose scale is left to the units' ratios."""
    if _are_slopes_negligible(fit, draws):
        expected = draws.expect(shape)[1] * fit.freedom / (fit.freedom + fit.rank)
    else:
        expected = draws.unit.sums(draws.share**2 * left_over(fit, Source.of_rows(shape), None)[0])
    return 1.0, 0.0, shape, expected


def _of_cells(fit: Within, draws: Draws, cells: Grouping, shape: Array, observed: Array) -> Model:
    """The two variances, from the spread within the cells and that between them."""
    totals, between, inside = cells.sums(fit.weights), [], []
    of_rows = cells.sums(fit.weights**2 * shape) / totals**2
    if _are_slopes_negligible(fit, draws):
        between = [draws.expect(of_rows)[1], draws.expect(np.ones(len(cells)))[1]]
        inside = [float(fit.weights @ shape - totals @ of_rows), 0.0]
    else:
        for source in Source.of_rows(shape), Source(cells.codes, len(cells), np.ones(len(shape))):
            variances, squares = left_over(fit, source, cells)
            between.append(draws.unit.sums(draws.share**2 * variances))
            inside.append(squares - float(totals @ variances))
    # Given the cells' variance v, the rows' is alone − leak·v. Cells of one row cannot say.
    alone, leak = 0.0, 0.0
    if inside[0] > _SPENT * float(fit.weights @ shape):
        squares = float(fit.weights @ (fit.residuals - draws.residual[cells.codes]) ** 2)
        alone, leak = squares / inside[0], inside[1] / inside[0]
    slope, df = between[1] - leak * between[0], draws.unit.sums() - 1
    used = (df > 0) & (slope > _SPENT * draws.unit.sums(draws.share**2))
    if not used.any():
        raise _no_freedom(fit, cells)
    cell = observed[used].sum() / between[1][used].sum()
    for _ in range(3 * bool(cell)):
        # Each unit is weighted by the precision of its Q.
        weights = (df * slope)[used] / (alone * between[0] + cell * slope)[used] ** 2
        excess = weights @ (observed - alone * between[0])[used]
        cell = max(excess / (weights @ slope[used]), 0.0)
    row = max(alone - leak * cell, 0.0)
    return row, cell, row * of_rows + cell, row * between[0] + cell * between[1]

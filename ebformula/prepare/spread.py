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
from scipy import sparse

from ebformula.errors import InputError
from ebformula.numerics.arrays import Array, Mask, pieces
from ebformula.prepare.records import Grouping, row_products
from ebformula.prepare.within import Within

_NEGLIGIBLE = 0.002  # the slopes' share of the degrees of freedom, below which it is spread evenly
_ROUNDING = 1e-9  # what is left of a unit's freedom, or of its variance, when nothing is
_EXACT = 1e-13  # residuals this small beside y are rounding errors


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
            unit, weights = (
                Grouping(unit.name, cells.parents(unit), unit.levels),
                cells.sums(weights),
            )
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
        observed = draws.unit.sums((draws.share * draws.residual) ** 2)
        size = fit.unit.sums(np.abs(fit.records.y)) / fit.unit.sums()
        observed[observed * draws.unit.sums() < (_EXACT * size) ** 2] = 0
        leverage, unfitted = (
            (_row_leverage(fit), np.empty(0)) if cells is None else _cell_leverage(fit, cells)
        )
        most = draws.unit.sums() - 1
        retained = draws.unit.sums(1 - leverage) / np.maximum(most, 1)
        retained = np.where(retained > _ROUNDING, np.minimum(retained, 1), 0)
        if not np.any(retained * most):
            raise _no_freedom(fit, cells)
        if cells is None:
            row, cell = 1.0, 0.0
            working, expected, df = draws.expect(shape)
            expected = expected * retained
        else:
            of_rows = cells.sums(fit.weights**2 * shape) / cells.sums(fit.weights) ** 2
            left = fit.freedom - np.sum(1 - leverage)
            inside = np.sum((fit.residuals - draws.residual[cells.codes]) ** 2 / shape)
            row = inside / left if left >= 1 and len(cells) < len(shape) else 0.0
            from_rows = row * retained * draws.expect(of_rows)[1]
            from_cells = draws.unit.sums(draws.share**2 * unfitted)
            cell = _cell_variance(observed, from_rows, from_cells, retained * most)
            working, _, df = draws.expect(row * of_rows + cell)
            expected = from_rows + cell * from_cells
        df = _whole(df * retained)
        ratio = np.divide(observed, expected, out=np.zeros(len(df)), where=df > 0)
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


def _whole(values: Array) -> Array:
    """Counts without their rounding errors."""
    return np.where(np.abs(values - values.round()) < 1e-9 * values, values.round(), values)


def _row_leverage(fit: Within) -> Array:
    leverage = fit.weights / fit.totals[fit.swept.codes]
    n = len(leverage)
    if fit.rank <= _NEGLIGIBLE * fit.freedom:
        return leverage + (1 - leverage) * fit.rank / max(n - len(fit.swept), 1)
    for rows in pieces(n, len(fit.inverse) // 16):
        Z = fit.centred(fit.rows(rows))
        leverage[rows] += fit.weights[rows] * row_products(Z, Z @ fit.inverse)
    return leverage


def _cell_leverage(fit: Within, cells: Grouping) -> tuple[Array, Array]:
    """The diagonals of H and (I − H)(I − H)′, where H takes cell effects to fitted cell means."""
    totals = cells.sums(fit.weights)
    sums = fit.sums(cells.dummies(fit.weights).T.tocsr())
    swept, Z = sums.swept, fit.centred(sums)
    shares = swept @ sparse.diags_array(1 / fit.totals)
    among_swept, mixed = swept.T @ swept, swept.T @ Z
    among_slopes = fit.inverse @ (Z.T @ Z).toarray() @ fit.inverse
    diagonal, squares = np.empty((2, len(cells)))
    for rows in pieces(len(cells), len(fit.inverse) // 16):
        part, solved = shares[rows], Z[rows] @ fit.inverse
        diagonal[rows] = row_products(part, swept[rows]) + row_products(Z[rows], solved)
        squares[rows] = (
            row_products(part, part @ among_swept)
            + 2 * row_products(part @ mixed, solved)
            + row_products(Z[rows], Z[rows] @ among_slopes)
        )
    return diagonal / totals, np.maximum(1 - 2 * diagonal / totals + squares / totals**2, 0)


def _cell_variance(observed: Array, from_rows: Array, from_cells: Array, df: Array) -> float:
    """The moment estimate, with each unit weighted by the precision of its Q."""
    observed, from_rows, from_cells, df = (x[df > 0] for x in (observed, from_rows, from_cells, df))
    variance = observed.sum() / from_cells.sum()
    for _ in range(3 * bool(variance)):
        weights = df * from_cells / (from_rows + variance * from_cells) ** 2
        variance = max(weights @ (observed - from_rows) / (weights @ from_cells), 0.0)
    return float(variance)

"""The weighted regression within units, and each unit's mean at chosen values of the covariates.

The largest factor is swept out by subtracting its means. Z holds all else: the other factors'
dummies, which stay sparse, and then the covariates. With b its slopes, every estimate is a
weighted mean of y less `gaps`·b.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ebformula.errors import InputError
from ebformula.inputs.messages import listing
from ebformula.numerics.arrays import Array, Indices, Matrix
from ebformula.numerics.columns import MAX_COLUMNS, Coordinates
from ebformula.prepare.records import Grouping, Records, all_dummies

MAX_ENTRIES = 50_000_000  # in any matrix with a row for each unit
_SMALL_FACTOR = 50  # levels, up to which sweeping out the units costs nothing more
_ALIASED = 1e-10  # the share of a column's sum of squares that the others may leave
_UNIDENTIFIED = 1e-4  # how far an estimate may move with an aliased column, in that column's sd


@dataclass(frozen=True, eq=False)
class Sums:
    """Weighted sums of the regression's columns, with a row for each of some groups of rows."""

    dummies: Matrix  # the swept factor's and then the others', from which no means are taken
    X: Array  # the covariates, less their means


@dataclass(frozen=True, eq=False)
class Products:
    """Cross-products of two regressions' `Sums`. B is the swept dummies; Z is centred."""

    BB: Matrix
    BZ: Matrix
    ZB: Matrix
    ZZ: Array


class Within:
    """The fit. `targets` has each unit's shares of the factors' levels, and then its means of X.

    Without them, every unit is moved to the overall weighted means.
    """

    def __init__(self, records: Records, targets: Array | None = None) -> None:
        self.records, self.unit, self.weights = records, records.unit, records.weights
        self.swept, self.others = _choose_swept(records, targets is None)
        self.totals = self.swept.sums(self.weights)
        self._dummies = all_dummies([self.swept, *self.others])
        self._width = self._dummies.shape[1] - len(self.swept)  # Z's sparse columns
        averaging = self.swept.dummies(self.weights / self.totals[self.swept.codes]).T
        shares = sparse.hstack(
            [sparse.csr_array((len(self.swept), 0))]
            + [self.swept.table(each, averaging.data) for each in self.others],
            format="csr",
        )
        # This takes all the dummies to Z's, less their means.
        self._demeaning = sparse.vstack([-shares, sparse.eye_array(self._width)], format="csr")
        self.X, self._centre, self._rotation = _standardise(records.X, self.weights)
        sizes = [self.totals @ shares, np.full(self.X.shape[1], self.totals.sum())]
        x_means, y_means = averaging @ self.X, averaging @ records.y
        for column, means in zip(self.X.T, x_means.T, strict=True):
            column -= means[self.swept.codes]

        gram = self._gram()
        self.inverse, kept = _invert(gram, np.sqrt(np.concatenate(sizes)))
        self.rank = len(kept)
        centred = records.y - y_means[self.swept.codes]
        weighted = self.weights * centred
        scores = [weighted @ self._dummies @ self._demeaning, weighted @ self.X]
        slopes = self.inverse @ np.concatenate(scores)
        self.residuals = centred - self.times(slopes)

        overall = np.append(sizes[0] / self.totals.sum(), np.zeros(self.X.shape[1]))
        goals = overall if targets is None else self._standardised(targets)
        mean = self.totals @ y_means / self.totals.sum()
        k = len(self.unit)
        # `averages` turns the swept levels' sums into means, of which `home` picks each unit's.
        if self.swept is self.unit:
            self.averages, self.home = sparse.diags_array(1 / self.totals).tocsr(), np.arange(k)
            self.gaps = np.hstack([shares.toarray(), x_means]) - goals
        else:
            self.averages = sparse.csr_array(np.full((len(self.swept), 1), 1 / self.totals.sum()))
            self.home, y_means = np.zeros(k, dtype=int), np.full(k, mean)
            self.gaps = np.zeros((k, len(overall)))
            self.gaps[:, :k] = overall[:k] - np.eye(k)
        self._check_identified(gram, kept, np.atleast_2d(goals - overall))
        self.estimates = y_means - self.gaps @ slopes
        self._slopes, self._intercept = slopes, mean - overall @ slopes

    @property
    def freedom(self) -> int:
        """The residuals' degrees of freedom."""
        return len(self.weights) - len(self.swept) - self.rank

    @cached_property
    def reach(self) -> Array:
        """How far each estimate falls as Z′We grows."""
        return self.gaps @ self.inverse

    def synthetic(self, targets: Array) -> Array:
        """The prediction at these means, with the average unit's effect."""
        return self._intercept + self._standardised(targets) @ self._slopes

    def times(self, slopes: Array) -> Array:
        """Z·slopes, less its means."""
        head, tail = np.split(slopes, [self._width])
        return self._dummies @ (self._demeaning @ head) + self.X @ tail

    def influence(self, unit: int) -> Array:
        """The weight of each row's y in one unit's estimate."""
        direct = self.averages[:, [self.home[unit]]].toarray()[self.swept.codes, 0]
        return self.weights * (direct - self.times(self.reach[unit]))

    def sums(self, groups: Matrix) -> Sums:
        """The columns, summed by a sparse (groups, rows) matrix."""
        return Sums(groups @ self._dummies, groups @ self.X)

    def split(self, sums: Sums) -> tuple[Matrix, Matrix]:
        """The sparse sums of the swept dummies, and of Z less its means."""
        parts = [sums.dummies @ self._demeaning, sparse.csr_array(sums.X)]
        return sums.dummies[:, : len(self.swept)], sparse.hstack(parts, format="csr")

    def products(self, sums: Sums, other: "Within", other_sums: Sums) -> Products:
        """The products of what `split` would give, which has too many entries to be formed."""
        left, levels = sums.dummies.T.tocsr(), len(self.swept)
        across = left @ other_sums.dummies, left @ other_sums.X
        back = across[1] if other_sums is sums else other_sums.dummies.T @ sums.X
        # The first regression's columns are the rows of these.
        B, Z = other.split(Sums(*across))
        XB, XZ = other.split(Sums(sparse.csr_array(back.T), sums.X.T @ other_sums.X))
        ZB, ZZ = (sparse.vstack([self._demeaning.T @ a, b]) for a, b in [(B, XB), (Z, XZ)])
        return Products(B[:levels], Z[:levels], ZB.tocsr(), ZZ.toarray())

    def _gram(self) -> Array:
        root = np.sqrt(self.weights)
        X = self.X * root[:, None]
        if not self.others:
            return X.T @ X
        sums = Sums(all_dummies([self.swept, *self.others], root), X)
        return self.products(sums, self, sums).ZZ

    def _standardised(self, targets: Array) -> Array:
        shares, means = np.split(targets, [self._width], axis=1)
        return np.hstack([shares, (means - self._centre) @ self._rotation])

    def _check_identified(self, gram: Array, kept: Indices, shifts: Array) -> None:
        """An aliased column is harmless unless estimates or predictions depend on its slope."""
        dropped = np.setdiff1d(np.arange(len(gram)), kept)
        null = -self.inverse @ gram[:, dropped]
        null[dropped, np.arange(len(dropped))] = 1
        moved = np.abs(np.vstack([self.gaps @ null, shifts @ null])).max(axis=0)
        if not np.any(moved > _UNIDENTIFIED):
            return
        slopes = self._rotation @ null[self._width :, moved.argmax()]
        involved = np.abs(slopes) * self.records.X.std(axis=0) > _UNIDENTIFIED
        raise _unidentified(self.records, np.flatnonzero(involved))


def _choose_swept(records: Records, is_free: bool) -> tuple[Grouping, list[Grouping]]:
    """The factor to sweep out, and the rest, among which the units come first."""
    swept, others = records.unit, records.factors
    largest = max(others, key=len, default=swept)
    if is_free and len(largest) > max(len(swept), _SMALL_FACTOR):
        swept, others = largest, [swept, *(each for each in others if each is not largest)]
    columns = sum(map(len, others)) + records.X.shape[1]
    if columns > MAX_COLUMNS or columns * len(records.unit) > MAX_ENTRIES:
        _check_not_nested(records)
        raise InputError(
            f"Beside {swept.name!r}, the regression has {columns:,} columns for "
            f"{len(records.unit):,} units. Memory sets a limit of {MAX_COLUMNS:,} columns, and "
            f"{MAX_ENTRIES:,} for columns × units. Merge levels, or take one region at a time."
        )
    return swept, others


def _standardise(X: Array, weights: Array) -> tuple[Array, Array, Array]:
    """X in uncorrelated columns of variance 1, with the centre and the map that give them."""
    centre = weights @ X / weights.sum()
    rotation = np.zeros((X.shape[1], 0))
    if X.shape[1]:
        # With the constant first, a column that varies only by rounding counts as aliased.
        columns = np.ones((len(X), X.shape[1] + 1), order="F")
        columns[:, 1:] = X
        found = Coordinates.orthonormal(columns)
        rotation = np.zeros((X.shape[1], len(found.others) - 1))
        rotation[found.others[1:] - 1] = found.rotation[1:, 1:] * np.sqrt(len(X))
        columns[:, 1:] -= centre
        X = columns[:, 1:]
    return X @ rotation, centre, rotation


def _invert(gram: Array, sizes: Array) -> tuple[Array, Indices]:
    """A generalised inverse, which is zero outside the columns that pivoting keeps."""
    from scipy.linalg import lapack

    scaled, inverse = gram / np.outer(sizes, sizes), np.zeros(gram.shape)
    if not np.any(scaled.diagonal() > _ALIASED):
        return inverse, np.arange(0)
    root, order, rank, _ = lapack.dpstrf(scaled, tol=_ALIASED)
    kept, upper = order[:rank] - 1, np.triu(lapack.dpotri(root[:rank, :rank])[0])
    inverse[np.ix_(kept, kept)] = upper + np.triu(upper, 1).T
    return inverse / np.outer(sizes, sizes), kept


def _check_not_nested(records: Records) -> None:
    unit = records.unit
    for factor in records.factors:
        if len(factor) > 1 and unit.is_nested_in(factor):
            raise InputError(
                f"{unit.name!r} is nested in {factor.name!r}, so the two are collinear and their "
                f"effects cannot be told apart. Drop {factor.name!r} from the regression, join it "
                f"to the estimates, and shrink them with the term (1|{factor.name})."
            )
        if len(unit) > 1 and factor.is_nested_in(unit):
            raise InputError(
                f"{factor.name!r} is nested in {unit.name!r}, so the two are collinear and their "
                f"effects cannot be told apart. Drop {factor.name!r} from the regression, and "
                "cluster on it instead."
            )


def _unidentified(records: Records, covariates: Indices) -> InputError:
    name = records.unit.name
    if len(covariates):
        return InputError(
            f"The effects of {name!r} are collinear with "
            f"{listing(records.names[k] for k in covariates)}, so they are not identified. Drop "
            "covariates that are constant within its levels from the regression, and give them "
            "to the shrinkage instead, before the bar."
        )
    _check_not_nested(records)
    factors = [factor.name for factor in records.factors]
    return InputError(
        f"The effects of {name!r} are collinear with those of {listing(factors)}: its levels fall "
        f"into sets that no mover links{_outsiders(records)}. Keep one connected set, or drop the "
        f"other factor and shrink with a term such as (1|{factors[0]})."
    )


def _outsiders(records: Records) -> str:
    """The units outside the largest connected set, as a phrase."""
    from scipy.sparse.csgraph import connected_components

    unit = records.unit
    for factor in records.factors:
        links = unit.dummies().T @ factor.dummies()
        graph = sparse.block_array([[None, links], [links.T, None]], format="csr")
        sets = connected_components(graph, directed=False)[1][: len(unit)]
        if (outside := sets != np.bincount(sets).argmax()).any():
            return f" (outside the largest are {listing(unit.levels[outside])})"
    return ""

"""Each unit's true variance, from its own estimate and from all the others.

y = n·se² estimates the variance v of one draw, on d degrees of freedom: y ~ v·χ²_d/d. The prior for
v is log-normal, so that units pool fully where their variances agree and hardly at all where they
span orders of magnitude. In log precision this is a Poisson model, of d/2 events in an exposure of
d·y/2, and is fitted as one.

With skewed data y moves with the noise in z, and a rule weighted by it is biased. So whatever the
unit's own residual predicts of y is taken out first.
"""

from dataclasses import dataclass, replace

import numpy as np

from ebformula.numerics.arrays import Array, Indices, Matrix, pieces
from ebformula.numerics.basis import Basis
from ebformula.numerics.columns import Coordinates
from ebformula.numerics.families import Poisson
from ebformula.numerics.glmm import CountModel
from ebformula.numerics.quadrature import LinkPosterior

_NODES = 11  # a variance needs two digits, not eight
_MOST_UNITS = 20_000  # enough to fix the few parameters; every unit still gets its own variance
_LEAST_UNITS = 8  # with a variance of their own, before any slope is fitted
_TREND_GAIN = 4.0  # in log-likelihood, which noise alone reaches once in 200 times
_SKEWNESS = 8.0  # the most that is plausible: that of an event with a chance of 1.5%
_LEVELS = np.linspace(0.005, 0.995, 45)


@dataclass(frozen=True, eq=False)
class Evidence:
    """What n units say about their own variances."""

    y: Array  # 0 where there is no estimate, or no spread
    df: Array
    size: Array

    @property
    def events(self) -> Array:
        """d/2. No spread comes of ties or rounding, and says nothing of how small v is."""
        return np.where(self.y > 0, self.df / 2, 0)


@dataclass(frozen=True, eq=False)
class Pilot:
    """A rough fit of the prior, which gives each unit a mean and a residual."""

    coordinates: Coordinates
    beta: Array
    A: float
    typical: float  # the median v
    knots: Array  # quantiles of the fitted means

    @classmethod
    def of(cls, z: Array, v: Array, size: Array, basis: Basis) -> "Pilot":
        """A few steps of Fisher scoring."""
        variance, n = v / size, len(z)
        A = float(np.median(variance))
        for _ in range(4):
            weights = 1 / (A + variance)
            beta = basis.solve(z[None], weights[None])
            mean = basis.times(beta)[0]
            excess = (z - mean) ** 2 * n / (n - basis.rank) - variance
            A = max(float(np.average(excess, weights=(weights / weights.max()) ** 2)), 0.0)
        return cls(basis.coordinates, beta, A, float(np.median(v)), np.quantile(mean, _LEVELS))

    def terms(self, z: Array, size: Array, X: Matrix) -> Array:
        """(3, n): the mean's normal score, and what z says of its noise and of that squared.

        The noise is in standard deviations of one draw, so that log y's slope on it is the
        skewness, and its effect fades as 1/√n.
        """
        from scipy.special import ndtri

        mean = Basis.of(X, self.coordinates).times(self.beta)[0]
        variance = self.typical / size
        residual = np.clip((z - mean) / np.sqrt(self.A + variance), -4, 4)
        share = variance / (self.A + variance) / size
        # Tied quantiles, as a factor gives, are merged so that rounding cannot split them.
        first = np.flatnonzero(np.diff(self.knots, prepend=-np.inf) > 1e-6 * self.typical**0.5)
        scores = np.add.reduceat(ndtri(_LEVELS), first) / np.diff(first, append=len(_LEVELS))
        score = np.interp(mean, self.knots[first], scores)
        return np.stack([score, np.sqrt(share) * residual, share * (residual**2 - 1)])


@dataclass(frozen=True, eq=False)
class Pool:
    """log(1/v) ~ N(level + trend·score, τ²), once y is freed of the unit's own noise."""

    level: float
    tau_squared: float
    level_variance: float  # the sampling variance of the level, which all units share
    pilot: Pilot | None = None
    slopes: tuple[float, float, float] = (0.0, 0.0, 0.0)  # on the pilot's terms
    factor: float = 1.0  # restores the mean of y, which the zeros and the freeing change

    @classmethod
    def learn(cls, evidence: Evidence, z: Array, X: Matrix, basis: Basis | None) -> "Pool":
        """Fit the pool to the fitted units. Without a `basis` for X, residuals are not used."""
        rows = np.flatnonzero(evidence.events)
        if len(rows) > _MOST_UNITS:
            rows = rows[np.argsort(evidence.y[rows])[:: len(rows) // _MOST_UNITS + 1]]
        pool = _regress(evidence, rows, np.zeros(len(z)))[0]
        if basis is not None and len(rows) >= _LEAST_UNITS:
            v = pool._calibrated(evidence, z, X).variances(evidence, z, X)[0]
            pilot = Pilot.of(z, v, evidence.size, basis)
            terms = pilot.terms(z, evidence.size, X)
            # With few units to a coefficient, the mean too carries the unit's own noise.
            terms[0] *= 10 * basis.rank <= len(z)
            slopes = _slopes(evidence, rows, terms)
            pool = _regress(evidence, rows, slopes @ terms)[0] if slopes.any() else pool
            pool = replace(pool, pilot=pilot if slopes.any() else None, slopes=tuple(slopes))
        return pool._calibrated(evidence, z, X)

    def variances(self, evidence: Evidence, z: Array, X: Matrix | None) -> Array:
        """(3, n): the posterior mean of v, its variance over its square, and the mean of 1/v."""
        trend, own = np.zeros((2, len(z)))
        if self.pilot is not None and X is not None:
            terms = self.pilot.terms(z, evidence.size, X) * np.array(self.slopes)[:, None]
            trend, own = terms[0], terms[1] + terms[2]
        events, centre, found = evidence.events, self.level + trend, np.empty((3, len(z)))
        exposure = events * evidence.y * np.exp(own)
        for rows in pieces(len(z), 2 * _NODES):
            posterior = LinkPosterior.of(
                Poisson(), events[rows], exposure[rows], centre[rows], np.array(self.tau_squared)
            )
            points, weights, _ = posterior.weights(_NODES)
            v = np.exp(-points)
            mean = (weights * v).sum(axis=0)
            found[0, rows], found[2, rows] = self.factor * mean, (weights / v).sum(axis=0)
            found[1, rows] = (weights * (v / mean - 1) ** 2).sum(axis=0)
        return found

    def _calibrated(self, evidence: Evidence, z: Array, X: Matrix) -> "Pool":
        """Scale the variances so that y is unbiased for them.

        Of two such scales the larger is taken. Each falls short somewhere: the first where the
        draws have heavy tails, and the second where the true variances differ widely.
        """
        v, _, precision = self.variances(evidence, z, X)
        weights = evidence.df / np.maximum(v, np.quantile(v, 0.9))
        relative = np.average(evidence.y * precision, weights=evidence.df)
        return replace(self, factor=float(max(relative, weights @ evidence.y / (weights @ v))))


def _slopes(evidence: Evidence, rows: Indices, terms: Array) -> Array:
    """The slopes on the pilot's terms, each given those before it, and zero without evidence."""
    slopes = np.zeros(3)
    for k in np.flatnonzero(np.ptp(terms[:, rows], axis=1) > 1e-9):
        _, slope, se = _regress(evidence, rows, slopes @ terms, terms[k])
        if k == 0:
            slopes[k] = slope * (slope**2 > 2 * _TREND_GAIN * se**2)
            continue
        slope *= 1 - (2 * se) ** 2 / max(slope**2, (2 * se) ** 2)
        # A slope too steep for any skewness is a real tie between θ and v, which must stay.
        steepest = _SKEWNESS if k == 1 else _SKEWNESS**2 / 2
        slopes[k] = slope * steepest**2 / max(slope**2, steepest**2)
    # y may rise with the squared residual because a large v does make large errors. A fall, as
    # with proportions, can only be the unit's own noise.
    slopes[2] = max(slopes[2], 0)
    return slopes


def _regress(
    evidence: Evidence, rows: Indices, offset: Array, term: Array | None = None
) -> tuple[Pool, float, float]:
    """Maximum likelihood on these rows: the pool, and any term's slope and standard error."""
    events, y, offset = evidence.events[rows], evidence.y[rows], offset[rows]
    ones = np.ones((len(rows), 1))
    X = ones if term is None else np.column_stack([ones, term[rows]])
    basis, shift = Basis.of(X, Coordinates.orthonormal(X)), float(1 / events.mean())
    model = CountModel(Poisson(), offset, basis, np.ones((1, 1)), shift, most_nodes=_NODES)
    logs, weights = -np.log(y) - offset - np.log1p(0.5 / events), events / (1 + events)
    start = basis.solve(logs[None], weights[None]), np.log([[shift + 0.3]])
    beta, alpha, _, _ = model.maximise(events[None], events * y, *start)
    factor = model.curvature(events[None], events * y, beta, alpha).factor
    restore = basis.coordinates.restore
    values, variances = restore(beta)[0], restore(restore(factor.inverse()[0]).T).diagonal()
    pool = Pool(values[0], float(model.prior_variance(alpha)[0, 0]), variances[0])
    return pool, values[-1], variances[-1] ** 0.5

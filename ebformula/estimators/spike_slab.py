"""A prior under which many effects are exactly their prior mean."""

from dataclasses import dataclass

import numpy as np

from ebformula.estimators.fay_herriot import FayHerriot
from ebformula.estimators.flexible import FlexibleFit
from ebformula.estimators.linear import RegressionFit, median_fit
from ebformula.estimators.location_scale import invert_information, scale_basis, scale_index
from ebformula.findings import Coefficients, Details, Likelihood
from ebformula.numerics.arrays import Array, Indices, Mask, pieces, transpose
from ebformula.numerics.ascent import ascend, best_start, newton_step, shorten
from ebformula.numerics.basis import Basis
from ebformula.numerics.mixtures import Mixture
from ebformula.posteriors.mixture import MixturePosterior, MixturePrior, Tail
from ebformula.protocol import Estimator, Fit
from ebformula.sample import Sample

_COMPETING = 500  # units


@dataclass(frozen=True)
class SpikeSlab(Estimator):
    """θ_i = m_i with probability π_i = logistic(w_i′α), and otherwise θ_i ~ N(m_i, A).

    β, A and α maximise the likelihood, with half a pseudo-observation of each kind for each
    coefficient in α, which keeps α finite. A heavy tail of weight about 1/n takes any
    gross outlier. ``scale=`` gives w, and ``scale_params`` is α: the
    log odds of being **null**. ``prior_variance`` is the whole prior's, (1 − π)A.

    Examples
    --------
    >>> import ebformula as ebf
    >>> data = {"z": [0.3, -0.6, 0.2, -0.1, 0.5, 12.0], "se": [1.0] * 6}
    >>> ebf.eb("z ~ 0 | se", data).fit(ebf.SpikeSlab()).fittedvalues.round(1).tolist()[-2:]
    [0.0, 11.9]
    """

    @property
    def name(self) -> str:
        """``"spike-slab"``."""
        return "spike-slab"

    @property
    def description(self) -> str:
        """For a paper."""
        return (
            "empirical Bayes under a prior that mixes a point mass with a normal law, fitted by "
            "penalised likelihood"
        )

    @property
    def uses_scale(self) -> bool:
        """``scale=`` gives the chance of a null."""
        return True

    def fit(self, sample: Sample) -> Fit:
        """Climb from a dense start about the mean, and from a sparse one about the median."""
        normal, scale = FayHerriot().fit_constant(sample), scale_basis(sample)
        origin = normal.beta
        centred = sample.with_responses(sample.z - sample.units.basis.times(origin))
        middle = median_fit(centred)
        residuals = centred.z - sample.units.basis.times(middle)
        tail = Tail.beyond(sample, residuals)
        criterion = _Criterion(centred, scale, tail.log_density(residuals, sample.variance))
        # A gross outlier is left to the tail, and must not set where the slab's variance starts.
        ordinary = np.minimum(residuals**2, 100 * tail.unit).mean(axis=1)
        least, level = 0.1 * np.median(sample.variance), scale.cross(np.ones(sample.z.shape))
        starts = [
            np.hstack(
                [
                    beta,
                    np.log(np.maximum(A, least) / (1 - null))[:, None],
                    np.log(null / (1 - null)) * level,
                ]
            )
            for beta, A, null in [
                (np.zeros_like(origin), normal.A, 0.4),
                (middle, np.minimum(normal.A, ordinary), 0.9),
            ]
        ]
        return _climb(self, sample, origin, criterion, starts, tail)


def _climb(
    estimator: Estimator,
    sample: Sample,
    origin: Array,
    criterion: "_Criterion",
    starts: list[Array],
    tail: Tail,
) -> "SpikeSlabFit":
    """The best fit from these starts, in which β is counted from `origin`."""
    best, done = best_start([ascend(criterion, start) for start in starts])
    beta, log_A, alpha = criterion.split(best)
    information = criterion.evaluate(best, np.arange(len(best)))[2]
    return SpikeSlabFit(
        estimator,
        sample,
        origin + beta,
        np.exp(log_A),
        alpha,
        criterion.scale,
        information,
        done,
        tail,
    )


def _null_chance(log_odds: Array, residuals: Array, A: Array, variance: Array) -> Array:
    """The posterior probability of the spike."""
    gamma = A / (A + variance)
    evidence = (np.log1p(A / variance) - gamma * residuals**2 / variance) / 2
    return _logistic(log_odds + evidence)


def _logistic(log_odds: Array) -> Array:
    return 1 / (1 + np.exp(np.minimum(-log_odds, 700)))


@dataclass(frozen=True, eq=False)
class _Criterion:
    """The penalised log-likelihood of (β, log A, α)."""

    sample: Sample
    scale: Basis
    log_tail: Array  # (B, n) the tail's density, which is so flat that it need not follow β

    def split(self, parameters: Array) -> list[Array]:
        rank = self.sample.units.basis.rank
        return np.split(parameters, [rank, rank + 1], axis=1)

    def __call__(self, parameters: Array, members: Indices) -> tuple[Array, Array]:
        value, gradient, information, move = self.evaluate(parameters, members)
        # In units of one log A and one log odds, so that neither curvature dwarfs the other.
        unit = np.append(1, np.full(self.scale.rank, self.sample.n**0.5))
        step = unit * newton_step(unit * gradient, information * np.outer(unit, unit))
        step = shorten(step, np.hstack([step[:, :1], self.scale.times(step[:, 1:])]), most=2.0)
        return value, np.hstack([move, step])

    def evaluate(self, parameters: Array, members: Indices) -> tuple[Array, Array, Array, Array]:
        """The value, the gradient and information in (log A, α), and a step in β.

        β is orthogonal to the rest in expectation, because the model is symmetric about Xβ.
        """
        basis, (beta, log_A, alpha) = self.sample.units.basis, self.split(parameters)
        z, log_tail = self.sample.z[members], self.log_tail[members]
        residuals, weights, parts = z - basis.times(beta), np.empty(z.shape), []
        for rows in pieces(self.sample.n, 16 * len(z)):
            weights[:, rows], sums = self._sums(
                np.exp(log_A), alpha, residuals[:, rows], log_tail[:, rows], rows
            )
            parts.append(sums)
        value, gradient, information, lost = (
            np.sum(each, axis=0) for each in zip(*parts, strict=True)
        )
        # The EM step, lengthened by the share of the information that not knowing the kind loses.
        kept = np.maximum(1 - lost / weights.sum(axis=1), 0.2)
        return value, gradient, information, basis.solve(residuals, weights) / kept[:, None]

    def _sums(
        self, A: Array, alpha: Array, residuals: Array, log_tail: Array, rows: slice
    ) -> tuple[Array, list[Array]]:
        """Some rows' EM weights, and their value, gradient, information and lost information."""
        variance, scale = self.sample.variance[rows], self.scale.take(rows)
        log_odds, total, pseudo = scale.times(alpha), A + variance, scale.rank / self.sample.n
        squares, gamma, prior = residuals**2 / total, A / total, _logistic(log_odds)
        slab = -(np.log1p(A / variance) + squares) / 2
        norm = np.logaddexp(0, log_odds)
        body = np.logaddexp(log_odds - residuals**2 / variance / 2, slab) - norm
        whole = np.logaddexp(body, log_tail + np.log(2 * np.pi * variance) / 2)
        value, inside = whole + pseudo * (log_odds / 2 - norm), np.exp(body - whole)

        null = _null_chance(log_odds, residuals, A, variance)
        doubt, score = inside * null * (1 - null), gamma * (squares - 1) / 2
        wide = inside * (1 - null)
        pull = scale.cross(inside * (null - prior) + pseudo * (0.5 - prior))
        gradient = np.hstack([(wide * score).sum(axis=1, keepdims=True), pull])

        curvature = wide * (gamma**2 * (squares - 0.5) - score) - doubt * score**2
        corner, mixed = curvature.sum(axis=1)[:, None, None], scale.cross(doubt * score)[:, None]
        odds = scale.gram((inside + pseudo) * prior * (1 - prior) - doubt).core
        information = np.block([[corner, mixed], [transpose(mixed), odds]])
        lost = (doubt * (gamma * residuals / variance) ** 2).sum(axis=1)
        weights = np.maximum(inside, 1e-9 / (1 + squares)) * (null / variance + (1 - null) / total)
        return weights, [value.sum(axis=1), gradient, information, lost]


@dataclass(frozen=True, eq=False)
class SpikeSlabFit(RegressionFit, FlexibleFit):
    """A fitted spike and slab."""

    A: Array  # (B, 1) the slab's variance
    alpha: Array  # (B, k)
    scale: Basis
    information: Array  # (B, k + 1, k + 1) in log A and α
    done: Mask
    tail: Tail

    def predict(self, sample: Sample) -> MixturePosterior:
        """Bayes' rule under the fitted prior."""
        null = _logistic(scale_index(self.scale, self.alpha, sample))
        variances = np.stack([0 * self.A, self.A], axis=1)
        shape = Mixture(np.stack([null, 1 - null], axis=1), np.zeros((1, 1, 1)), variances)
        return MixturePosterior.under(
            sample, MixturePrior(self.trend(sample), np.ones((1, 1)), shape, self.tail)
        )

    def refit(self, responses: Array) -> Fit:
        """Climb from this fit. Among few units, where maxima compete, fit afresh."""
        if self.sample.n <= _COMPETING:
            return self.resample(responses)
        sample = self.sample.with_responses(responses)
        centred = sample.with_responses(responses - self.trend(sample))
        criterion = _Criterion(
            centred, self.scale, self.tail.log_density(centred.z, sample.variance)
        )
        start = np.tile(np.hstack([0 * self.beta, np.log(self.A), self.alpha]), (len(responses), 1))
        return _climb(self.estimator, sample, self.beta, criterion, [start], self.tail)

    def resample(self, responses: Array) -> Fit:
        """Fit afresh."""
        return self.estimator.fit(self.sample.with_responses(responses))

    @property
    def jumps(self) -> bool:
        """The likelihood can have several maxima."""
        return True

    @property
    def converged(self) -> bool:
        """Whether the climb settled."""
        return bool(self.done.all())

    def covariance(self) -> Array:
        """The inverse of the expected information, by Gauss-Hermite quadrature."""
        nodes, masses = np.polynomial.hermite_e.hermegauss(24)
        log_odds, information = self.scale.times(self.alpha), np.empty((1, self.sample.n))
        for rows in pieces(self.sample.n, len(nodes)):
            variance, odds = self.sample.variance[rows], log_odds[:, rows]
            total, residuals = self.A + variance, nodes[:, None] * np.sqrt(variance)
            # E score² is the complete information less E[null(1 − null)·(the two scores' gap)²],
            # which can be written as an average over the spike alone.
            slab = 1 - _null_chance(odds, residuals, self.A, variance)
            lost = masses @ (slab * (residuals * (1 / variance - 1 / total)) ** 2) / masses.sum()
            information[:, rows] = (
                _logistic(odds) * (1 / variance - lost) + _logistic(-odds) / total
            )
        return self.sample.units.basis.gram(information).factor().inverse()[0]

    def scale_coefficients(self) -> Coefficients:
        """α, with its block of the inverse of the observed information."""
        covariance = invert_information(self.information[0])[1:, 1:]
        return Coefficients(self.scale.coordinates, self.alpha[0], covariance)

    def likelihood(self) -> Likelihood:
        """The log-likelihood, without the penalty."""
        value = self.predict(self.sample).log_likelihood()[0]
        return Likelihood(float(value), self.beta.shape[1] + 1 + self.alpha.shape[1])

    def details(self) -> Details:
        """The share of nulls, and the slab."""
        figures = {
            "null share": float(_logistic(self.scale.times(self.alpha)).mean()),
            "slab variance": float(self.A[0, 0]),
        }
        return Details({"Spike and slab (scale coefficients are log odds of a null)": figures})

"""A Student-t prior, as a mixture of normals whose variances lie on a fixed geometric grid."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ebformula.errors import InputError
from ebformula.estimators.fay_herriot import FayHerriot
from ebformula.estimators.fay_herriot_fit import FayHerriotFit
from ebformula.estimators.flexible import FlexibleFit
from ebformula.estimators.linear import RegressionFit, median_fit
from ebformula.findings import Details, Likelihood
from ebformula.numerics.arrays import Array, Indices, Mask, pieces
from ebformula.numerics.ascent import ascend, newton_step, shorten
from ebformula.numerics.mixtures import Mixture
from ebformula.posteriors.mixture import MixturePosterior, MixturePrior, Tail
from ebformula.protocol import Estimator, Fit
from ebformula.sample import Sample

# log(variance/s²) of each component, and what multiplies ν in its log weight.
_LOGS = 0.8 * np.arange(-3, 11)[:, None]
_COST = (_LOGS + np.expm1(-_LOGS)) / 2
# Where the data say little, log(ν − 2) keeps near that of ν = 10, within a factor of e^1.5 or so.
_CENTRE, _SLACK = np.log(8), 1.5
_POSITIVE = 0.25  # the weight of log γ, which keeps s from zero


@dataclass(frozen=True)
class StudentT(Estimator):
    """θ_i = x_i′β + s·t_ν: shrinkage that fades for far units, so that they cannot drag the rest.

    β, s and ν maximise the likelihood, with REML's allowance for β and weak penalties that keep s
    positive and ν finite. A heavy tail of weight about 1/n takes any gross outlier.

    Parameters
    ----------
    df : float, optional
        ν, at least 1. By default it is estimated, and is above 2.

    Examples
    --------
    >>> import ebformula as ebf
    >>> results = ebf.EBModel([0.5, -1.2, 0.1, 1.4, -0.8, 0.0, 40.0], se=1.0).fit(ebf.StudentT())
    >>> results.gamma.round().tolist()
    [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0]
    """

    df: float | None = None

    def __post_init__(self) -> None:
        if self.df is not None and not (hasattr(self.df, "__float__") and 1 <= self.df < np.inf):
            raise InputError(f"df must be None or a finite number of at least 1; got {self.df!r}.")

    @property
    def name(self) -> str:
        """``"student"``."""
        return "student"

    @property
    def description(self) -> str:
        """For a paper."""
        return "empirical Bayes under a Student-t prior, fitted by penalised likelihood"

    def fit(self, sample: Sample) -> "StudentFit":
        """Climb from the median regression, and a scale that outliers cannot inflate."""
        normal, basis = FayHerriot().fit_constant(sample), sample.units.basis
        beta = normal.beta + median_fit(sample.with_responses(sample.z - normal.trend(sample)))
        tail = Tail.beyond(sample, sample.z - basis.times(beta))
        least = np.median(sample.variance) / sample.n
        log_scale = np.log(np.maximum(np.minimum(normal.A[:, None], tail.unit), least))
        start = np.hstack([beta, log_scale, np.full((len(beta), 1), _CENTRE)])
        weights = 1 / (np.exp(log_scale) + sample.variance)
        leverage = weights * basis.leverage(basis.gram(weights).factor())
        return _climb(self, sample, start, tail, leverage)


def _climb(
    estimator: StudentT, sample: Sample, start: Array, tail: Tail, leverage: Array
) -> "StudentFit":
    origin = np.pad(start[:, :-2], ((0, 0), (0, 2)))
    residuals = sample.z - sample.units.basis.times(start[:, :-2])
    log_tail = (
        tail.log_density(residuals, sample.variance) + np.log(2 * np.pi * sample.variance) / 2
    )
    leverage = np.broadcast_to(leverage, sample.z.shape)
    criterion = _Criterion(sample.with_responses(residuals), estimator.df, log_tail, leverage)
    best, _, done = ascend(criterion, start - origin, tolerance=1e-10)
    best += origin
    return StudentFit(estimator, sample, best[:, :-2], best[:, -2:], tail, leverage, done)


def _freedom(parameter: Array, df: float | None) -> Array:
    return 2 + np.exp(parameter) if df is None else np.full(parameter.shape, df)


def _weights(freedom: Array) -> Array:
    """The (B, J, 1) weights of the components, for (B, 1) values of ν."""
    weights = np.exp(np.maximum(-freedom[:, None] * _COST, -200))
    return weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class _Criterion:
    """The penalised log-likelihood of (β, log s², log(ν − 2))."""

    sample: Sample
    df: float | None
    log_tail: Array  # (B, n) the tail's density, which is so flat that it need not follow β
    leverage: Array  # (B, n)

    def __call__(self, parameters: Array, members: Indices) -> tuple[Array, Array]:
        basis, variance = self.sample.units.basis, self.sample.variance
        square, shape = np.exp(parameters[:, -2:-1]), parameters[:, -1]
        freedom = _freedom(shape[:, None], self.df)
        residuals = self.sample.z[members] - basis.times(parameters[:, :-2])
        weights, log_tail, sums = np.empty(residuals.shape), self.log_tail[members], []
        for rows in pieces(self.sample.n, 4 * len(_LOGS) * len(members)):
            weights[:, rows], part = _sums(
                square, _weights(freedom), residuals[:, rows], variance[rows], log_tail[:, rows]
            )
            sums.append(part)
        value, scale, tails, scale_bend, mixed, tails_bend, lost = np.sum(sums, axis=0)

        # REML's −½ log|X′WX| with the leverages held fixed, and the penalty on log γ.
        gamma, h = square / (square + variance), self.leverage[members]
        typical = square[:, 0] / (square[:, 0] + np.mean(variance**-2.0) ** -0.5)
        value += (h * np.log1p(square / variance)).sum(axis=1) / 2 + _POSITIVE * np.log(typical)
        scale += (h * gamma).sum(axis=1) / 2 + _POSITIVE * (1 - typical)
        scale_bend += (
            _POSITIVE * typical * (1 - typical) - (h * gamma * (1 - gamma)).sum(axis=1) / 2
        )

        rate, strayed = (freedom[:, 0] - 2) * (self.df is None), (shape - _CENTRE) / _SLACK
        gradient = np.column_stack([scale, rate * tails - strayed / _SLACK])
        corner = rate * (rate * tails_bend - tails) + _SLACK**-2
        information = np.array([[scale_bend, rate * mixed], [rate * mixed, corner]])
        step = newton_step(gradient, information.transpose(2, 0, 1))
        # β's EM step, lengthened by the share of the information that not knowing the scale loses.
        kept = np.maximum(1 - lost / weights.sum(axis=1), 0.3)
        move = basis.solve(residuals, weights) / kept[:, None]
        return value - strayed**2 / 2, np.hstack([move, shorten(step, step, most=1.5)])


def _sums(
    square: Array, prior: Array, residuals: Array, variance: Array, log_tail: Array
) -> tuple[Array, Array]:
    """Some rows' EM weights for β, and seven sums over them.

    Those are the log-likelihood, its slopes in log s² and ν, their information (three terms), and
    the information about β that is lost.
    """
    precision = 1 / (square[:, None] * np.exp(_LOGS) + variance)
    b, squares = variance * precision, residuals[:, None] ** 2 * precision
    joint = prior * np.sqrt(b) * np.exp(np.maximum(-squares / 2, -300))
    density = joint.sum(axis=1) + np.exp(log_tail)
    joint /= density[:, None]

    def mean(values: Array) -> Array:
        return np.einsum("bjn,bjn->bn", joint, np.broadcast_to(values, joint.shape))

    gamma, centred = 1 - b, (prior * _COST).sum(axis=1, keepdims=True) - _COST
    score = gamma * (squares - 1) / 2
    scale, tails, weights, inside = mean(score), mean(centred), mean(precision), joint.sum(axis=1)
    terms = [
        np.log(density),
        scale,
        tails,
        mean(gamma**2 * (squares - 0.5) - score * (1 + score)) + scale**2,
        scale * tails - mean(score * centred),
        inside * (prior * centred**2).sum(axis=1) - mean(centred**2) + tails**2,
        mean(precision * squares) - (weights * residuals) ** 2,
    ]
    return np.maximum(weights, 1e-9 * precision[:, -1]), np.sum(terms, axis=2)


@dataclass(frozen=True, eq=False)
class StudentFit(RegressionFit, FlexibleFit):
    """A fitted Student prior."""

    estimator: StudentT
    parameters: Array  # (B, 2) log s² and log(ν − 2)
    tail: Tail
    leverage: Array
    done: Mask

    @property
    def shape(self) -> Mixture:
        """The law of θ − x′β, without the tail."""
        weights = _weights(_freedom(self.parameters[:, 1:], self.estimator.df))
        return Mixture(weights, np.zeros((1, 1, 1)), np.exp(self.parameters[:, :1, None] + _LOGS))

    def predict(self, sample: Sample) -> MixturePosterior:
        """Bayes' rule under the fitted prior."""
        prior = MixturePrior(self.trend(sample), np.ones((1, 1)), self.shape, self.tail)
        return MixturePosterior.under(sample, prior)

    def refit(self, responses: Array) -> Fit:
        """Climb from this fit."""
        start = np.tile(np.hstack([self.beta, self.parameters])[0], (len(responses), 1))
        sample = self.sample.with_responses(responses)
        return _climb(self.estimator, sample, start, self.tail, self.leverage[:1])

    @property
    def converged(self) -> bool:
        """Whether the climb settled."""
        return bool(self.done.all())

    @property
    def margin(self) -> float:
        """The prior is smooth, so it is trusted unless the normal model is clearly better."""
        return -super().margin

    def variance_correction(self, rows: Sample | None) -> Array:
        """REML's, at an A of s²."""
        return self._as_normal.variance_correction(rows)

    @cached_property
    def _as_normal(self) -> FayHerriotFit:
        return replace(FayHerriot().fit_constant(self.sample), A=np.exp(self.parameters[:, 0]))

    def covariance(self) -> Array:
        """The inverse of the expected information, which is smooth in log σ²."""
        variance = self.sample.variance
        nodes = np.geomspace(variance.min(), variance.max() * 1.001, 40)
        shape, stretch = self.shape, np.linspace(-9, 9, 241)
        typical = np.sqrt(np.exp(self.parameters[0, 0]) + nodes)
        residuals = np.sinh(stretch)[:, None] * typical
        posterior, logs = shape.update(residuals, nodes)
        mass = np.exp(logs) * np.cosh(stretch)[:, None]
        slopes = (posterior.weights / (shape.variances + nodes)).sum(axis=1) * residuals
        information = (mass * slopes**2).sum(axis=0) / mass.sum(axis=0)
        weights = np.exp(np.interp(np.log(variance), np.log(nodes), np.log(information)))
        return self.sample.units.basis.gram(weights[None]).factor().inverse()[0]

    def likelihood(self) -> Likelihood:
        """The log-likelihood, without the penalties."""
        value = float(self.predict(self.sample).log_likelihood()[0])
        return Likelihood(value, self.beta.shape[1] + 1 + (self.estimator.df is None))

    def details(self) -> Details:
        """s and ν."""
        freedom = _freedom(self.parameters[:, 1:], self.estimator.df)[0, 0]
        figures = {"scale": np.exp(self.parameters[0, 0] / 2), "degrees of freedom": freedom}
        return Details({"Student prior": figures})

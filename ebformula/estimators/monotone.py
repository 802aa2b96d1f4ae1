"""Semiparametric SURE: any shrinkage that does not fall as σ² rises (Xie, Kou and Brown 2012)."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ebformula.estimators.fay_herriot import FayHerriot
from ebformula.estimators.sure import TunedFit, ordinary_credit, ordinary_fit
from ebformula.inference.replicates import Noise, Replication, default_reps
from ebformula.numerics.arrays import Array, Indices, Mask
from ebformula.numerics.basis import Basis
from ebformula.numerics.isotonic import VarianceOrder, monotone_shrinkage
from ebformula.posteriors.base import LinearPosterior, NormalPosterior
from ebformula.protocol import Estimator, Fit
from ebformula.sample import Sample

_ROUNDS = 200
_NOISY_WEIGHTS = 400  # units
_START_CELLS = 3_000  # starts × units: local optima are many in small samples, and cheap to try


@dataclass(frozen=True)
class MonM(Estimator):
    """Shrink towards ordinary least squares, with the monotone b(σ²) that minimises SURE(b, m; h).

    The solution is an isotonic regression, so γ is a step function of σ². A new variance takes
    the step of the nearest fitted variance at or below it.

    Examples
    --------
    >>> import ebformula as ebf
    >>> data = {"z": [2.0, -2.0, 1.0, -1.0], "se": [1.0, 1.0, 2.0, 2.0]}
    >>> ebf.eb("z ~ 0 | se", data).fit(ebf.MonM()).gamma.tolist()
    [0.75, 0.75, 0.0, 0.0]
    """

    @property
    def name(self) -> str:
        """``"monm"``."""
        return "monm"

    @property
    def description(self) -> str:
        """For a paper."""
        return (
            "shrinkage towards least squares, by the rising function of the sampling variance "
            "that minimises Stein's unbiased estimate of risk (Xie, Kou and Brown 2012)"
        )

    def fit(self, sample: Sample) -> Fit:
        """Fit β, then the steps."""
        by_variance = sample.units.variance_order
        beta, residuals = ordinary_fit(sample)
        steps = monotone_shrinkage(
            by_variance.pool(sample.units.weigh(residuals**2).take(by_variance.order, axis=1)),
            by_variance.pool(sample.units.weigh(ordinary_credit(sample))[by_variance.order]),
        )
        return MonotoneFit(self, sample, beta, joint=False, steps=steps, done=True)


@dataclass(frozen=True)
class Mon(Estimator):
    """Choose a monotone b(σ²) and β together to minimise SURE(b, Xβ; 0).

    Isotonic regression and least squares with weights b² alternate, from several starts. The
    problem is not convex; the fewer the units, the more starts are tried.

    Examples
    --------
    >>> import ebformula as ebf
    >>> model = ebf.EBModel([9.0, -9.0, 1.1, 0.9], se=[0.1, 0.1, 2.0, 2.0])
    >>> model.fit(ebf.Mon()).fittedvalues.round(2).tolist()
    [9.0, -9.0, 1.0, 1.0]
    """

    @property
    def name(self) -> str:
        """``"mon"``."""
        return "mon"

    @property
    def description(self) -> str:
        """For a paper."""
        return (
            "shrinkage by a rising function of the sampling variance, chosen with the prior mean "
            "to minimise Stein's unbiased estimate of risk (Xie, Kou and Brown 2012)"
        )

    def fit(self, sample: Sample) -> "MonotoneFit":
        """Descend from every start, and keep the best."""
        return self.descend(sample, None)

    def descend(self, sample: Sample, start: Array | None) -> "MonotoneFit":
        """From these (1, n) least-squares weights, or else from the usual starts."""
        by_variance = sample.units.variance_order
        origin, residuals = ordinary_fit(sample)
        variance = sample.variance[by_variance.order]
        stakes = sample.units.weigh(np.ones(sample.n))[by_variance.order]
        problem = _Problem(
            sample.units.basis.take(by_variance.order),
            residuals.take(by_variance.order, axis=1),
            by_variance,
            by_variance.pool(stakes * variance),
            stakes,
        )
        beta, done = problem.minimise(
            stakes * _starting_weights(variance, problem.basis)
            if start is None
            else start[:, by_variance.order]
        )
        steps = problem.steps(beta, np.arange(len(beta)))[0]
        return MonotoneFit(
            self, sample, origin + beta, joint=True, steps=steps, done=bool(done.all())
        )


@dataclass(frozen=True, eq=False)
class _Problem:
    """SURE as a function of β, with the units in order of variance."""

    basis: Basis
    z: Array
    by_variance: VarianceOrder
    credit: Array
    loss_weights: Array

    def steps(self, beta: Array, members: Indices) -> tuple[Array, Array]:
        """The best b for each β, and n·SURE less its constant."""
        squares = self.by_variance.pool(
            self.loss_weights * (self.z[members] - self.basis.times(beta)) ** 2
        )
        steps = monotone_shrinkage(squares, self.credit)
        return steps, np.einsum("bk,bk,bk->b", steps, steps, squares) - 2 * steps @ self.credit

    def alternate(self, beta: Array, members: Indices) -> tuple[Array, Array]:
        """The next β, and the criterion at this one."""
        steps, value = self.steps(beta, members)
        return self.basis.solve(
            self.z[members], self.loss_weights * self.by_variance.repeat(steps**2)
        ), value

    def minimise(self, weights: Array) -> tuple[Array, Mask]:
        """Each response's best β over the (S, n) starting weights, and whether it converged."""
        factor = self.basis.gram(weights).factor()
        beta = np.concatenate(factor.solve(self.basis.weighted_cross(weights, self.z)))
        shape, member = (len(weights), len(self.z)), np.tile(np.arange(len(self.z)), len(weights))
        value, active = np.full(len(beta), np.inf), np.arange(len(beta))
        for _ in range(_ROUNDS):
            beta[active], reached, moved, gain = self.accelerate(beta[active], member[active])
            value[active] = reached
            # A start that trails by far more than it still gains will not catch up.
            behind = reached - value.reshape(shape).min(axis=0)[member[active]]
            active = active[(moved > 1e-16 * self.credit.sum()) & (behind <= 30 * gain)]
            if not len(active):
                break
        best = value.reshape(shape).argmin(axis=0) * shape[1] + np.arange(shape[1])
        return beta[best], ~np.isin(best, active)

    def accelerate(self, beta: Array, members: Indices) -> tuple[Array, Array, Array, Array]:
        """Two alternations and an extrapolation (SQUAREM, Varadhan and Roland 2008).

        Returns the new β, a value that it attains, a plain step's squared length, and the gain.
        """
        first, before = self.alternate(beta, members)
        second, plain = self.alternate(first, members)
        step, bend = first - beta, second - 2 * first + beta
        moved = (step**2).sum(axis=1)
        stride = np.sqrt(moved / np.maximum((bend**2).sum(axis=1), 1e-4 * moved + 1e-300))
        stride = np.maximum(stride, 1)[:, None]
        third, bold = self.alternate(beta + 2 * stride * step + stride**2 * bend, members)
        better = bold <= plain + 1e-14 * np.abs(plain)
        reached = np.where(better, bold, plain)
        return np.where(better[:, None], third, second), reached, moved, np.abs(before - reached)


def _starting_weights(variance: Array, basis: Basis) -> Array:
    """Weights for first fits: all units alike, then the noisiest few, then subsets of the noisy.

    At a local optimum β passes close to some of the noisiest units, which are then shrunk fully.
    """
    n, rank = len(variance), basis.rank
    if rank == 0 or variance[-1] <= variance[0] * (1 + 1e-12):
        return np.ones((1, n))
    count = int(np.clip(_START_CELLS // n, 3, 24 if rank == 1 else 96))
    from_top = np.searchsorted(variance, variance, side="right")
    from_top = n - from_top  # tied units share a place, so that row order does not matter
    cuts = np.unique(np.geomspace(max(rank, n / 50), n, min(count, 16)).round())
    weights = [np.where(from_top < cut, 1, 1e-4) for cut in cuts[::-1]]
    # A fixed scatter of subsets, each unit's chance falling with its place.
    chances = np.random.default_rng(0).exponential(size=(count - len(weights), n))[:, from_top]
    weights += list(np.maximum(chances / (1 + from_top / rank), 1e-2) ** 4)
    return np.array(weights)


@dataclass(frozen=True, eq=False)
class MonotoneFit(TunedFit):
    """A step function b(σ²)."""

    steps: Array  # (B, K) b at each distinct variance
    done: bool

    def predict(self, sample: Sample) -> LinearPosterior:
        """Shrink each unit by the step that its variance falls on."""
        gamma = 1 - self.sample.units.variance_order.read(self.steps, sample.variance)
        return LinearPosterior.of(sample, self.trend(sample), gamma)

    def refit(self, responses: Array) -> Fit:
        """A joint fit descends from here, unless the units are so few that optima compete."""
        if not self.joint or self.sample.n <= _NOISY_WEIGHTS:
            return self.resample(responses)
        return Mon().descend(self.sample.with_responses(responses), self.weights())

    def resample(self, responses: Array) -> Fit:
        """Fit afresh."""
        return self.estimator.fit(self.sample.with_responses(responses))

    def gamma_curve(self, variance: Array) -> Array:
        """One less the step."""
        return 1 - self.sample.units.variance_order.read(self.steps, variance)[0]

    @cached_property
    def inflation(self) -> float:
        """By a bootstrap, where the weights are noisy enough to matter.

        A joint fit chooses its weights from the residuals, which a sandwich ignores: with 50
        units it is about 15% too narrow.
        """
        if not (self.joint and self.beta.size and self.sample.n <= _NOISY_WEIGHTS):
            return 1.0
        truth = FayHerriot().fit_constant(self.sample).predict(self.sample)
        (actual, stated), _ = Replication(
            min(default_reps(self.sample, refit_cost=2), 100)
        ).average(partial(self._errors, truth), self.sample, 0, "covariance")
        return float(max(actual / stated, 1))

    def _errors(self, truth: NormalPosterior, noise: Noise) -> Array:
        """Each replicate's squared error in Xβ, and what the sandwich says that it should be."""
        refit = Mon().fit(self.sample.with_responses(truth.simulate(noise.on(self.sample))))
        total = truth.A + self.sample.variance
        stated = self.sample.units.basis.sandwich(refit.weights(), total).trace(axis1=1, axis2=2)
        actual = ((refit.trend(self.sample) - truth.prior_mean) ** 2).sum(axis=1)
        return np.column_stack([actual, stated])

    @property
    def refit_cost(self) -> float:
        """A joint fit descends from many starts."""
        return 2.0 if self.joint else 1.0

    @property
    def converged(self) -> bool:
        """Whether the alternation settled."""
        return self.done

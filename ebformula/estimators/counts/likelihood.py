"""Maximising the likelihood of counts under a normal prior on the link scale."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ebformula.errors import InputError
from ebformula.estimators.location_scale import LOOSE, PRIOR_SD, invert_information, scale_basis
from ebformula.estimators.variance import MaximumLikelihood
from ebformula.numerics.arrays import Array, Indices, Mask
from ebformula.numerics.basis import Basis
from ebformula.numerics.glmm import LARGEST_A, SEPARATED, CountModel
from ebformula.posteriors.counts import trials_of
from ebformula.sample import Sample

_FIRST_A, _SECOND_A = 0.2, 2.0
_FEW = 200  # units, among which the likelihood may have a second maximum


@dataclass(frozen=True, eq=False)
class Maximum:
    """The parameters that maximise a `CountModel`, and the counts that they were fitted to."""

    model: CountModel
    scale: Basis | None
    y: Array  # (B, n), with any half events that keep β finite
    size: Array  # (B, n)
    beta: Array
    alpha: Array
    value: Array
    settled: Mask

    @classmethod
    def of(cls, sample: Sample, rule: MaximumLikelihood) -> "Maximum":
        """Fit one A and then, from there, any covariates of the spread."""
        trials, basis = trials_of(sample), sample.units.basis
        information = trials.size * trials.family.variance(_overall_rates(sample)).mean(axis=0)
        model = CountModel(
            trials.family, trials.offset, basis, np.ones((1, 1)), restricted=rule.restricted
        )
        if rule.adjustment is None:
            model = replace(model, shift=float(1 / information.mean()))
        else:
            model = replace(model, penalty=partial(_adjustment, rule, 1 / information))

        def start(A: float) -> Array:
            return np.full((len(sample.z), 1), np.log(A + model.shift))

        best = cls.climb(model, None, sample, _first_beta(sample), start(_FIRST_A))
        if sample.n <= _FEW and not model.prior_variance(best.alpha).all():
            best = best._or(cls.climb(model, None, sample, _first_beta(sample), start(_SECOND_A)))
        at_limit = model.prior_variance(best.alpha) > 0.99 * LARGEST_A
        if rule.adjustment is not None and (at_limit.any() or not best.settled.all()):
            raise InputError(
                "The counts are too few for an adjusted likelihood, which rises with A without "
                'limit. Use "reml".'
            )
        return best if sample.units.W is None else best._with_scale(sample)

    @classmethod
    def climb(
        cls, model: CountModel, scale: Basis | None, sample: Sample, beta: Array, alpha: Array
    ) -> "Maximum":
        """From a start. Where β has no finite maximum, half an event is added to give it one."""
        trials = trials_of(sample)
        y, size = trials.events(sample.z), np.broadcast_to(trials.size, sample.z.shape)
        found = model.maximise(y, size, beta, alpha)
        if len(stuck := np.flatnonzero(~found[3])):
            y, size = y.copy(), size.copy()
            share = _separated_shares(model, y, size, found[0], found[1], stuck)
            rates = _overall_rates(sample)[stuck]
            # The rarer outcome gets the half event, in as many trials as would usually bring it.
            added = share / 2 / np.minimum(rates, trials.family.largest_rate - rates)
            y[stuck], size[stuck] = y[stuck] + added * rates, size[stuck] + added
            again = model.maximise(y[stuck], size[stuck], beta[stuck], alpha[stuck])
            for whole, part in zip(found, again, strict=True):
                whole[stuck] = part
        return cls(model, scale, y, size, *found)

    def again(self, sample: Sample) -> "Maximum":
        """For other responses, starting from here."""
        first = [0] * len(sample.z)
        return self.climb(self.model, self.scale, sample, self.beta[first], self.alpha[first])

    def _or(self, other: "Maximum") -> "Maximum":
        better = other.settled & (other.value > self.value + 1e-6)
        names = ("y", "size", "beta", "alpha", "value", "settled")
        chosen = {k: np.where(better, getattr(other, k).T, getattr(self, k).T).T for k in names}
        return replace(self, **chosen)

    def _with_scale(self, sample: Sample) -> "Maximum":
        scale, A = scale_basis(sample), self.model.prior_variance(self.alpha)
        level = np.log(np.maximum(A, min(0.1 * self.model.shift, _FIRST_A)))
        flat = scale.cross(np.broadcast_to(level, sample.z.shape))
        model = replace(self.model, scale=scale.dense, shift=0.0, centre=flat[0])
        free = self.climb(model, scale, sample, self.beta, flat)
        at = model.curvature(free.y, free.size, free.beta, free.alpha)
        gamma = at.precision * model.prior_variance(free.alpha)
        covariance = invert_information(scale.gram(gamma[:1] ** 2 / 2).core[0])
        if free.settled.all() and scale.quadratic(covariance[None]).max() < LOOSE**2:
            return free
        model = replace(model, ridge=scale.rank / sample.n / PRIOR_SD**2)
        return self.climb(model, scale, sample, self.beta, flat)


def _overall_rates(sample: Sample) -> Array:
    """The (B, n) rates that the total count and each unit's offset imply."""
    trials = trials_of(sample)
    family, lift = trials.family, trials.offset - trials.offset.max()
    total = np.clip(
        trials.events(sample.z).sum(axis=1, keepdims=True),
        0,
        trials.size.sum() * family.largest_rate,
    )
    level = family.link(family.smoothed_rate(total, trials.size.sum()))
    rates = family.rate(level + lift - np.log(np.average(np.exp(lift), weights=trials.size)))
    return np.clip(rates, 1e-100, family.largest_rate * (1 - 1e-13))


def _first_beta(sample: Sample) -> Array:
    """Least squares on the links of rates that are shrunk as if by one more event."""
    trials, rates = trials_of(sample), _overall_rates(sample)
    prior = 1 / trials.family.variance(rates)
    y = np.clip(sample.z, 0, trials.family.largest_rate) * trials.size
    shrunk = (y + prior * rates) / (trials.size + prior)
    information = trials.size * trials.family.variance(shrunk)
    weights = np.maximum(information / (1 + _FIRST_A * information), 1e-8)
    return sample.units.basis.solve(trials.family.link(shrunk) - trials.offset, weights)


def _separated_shares(
    model: CountModel, y: Array, size: Array, beta: Array, alpha: Array, members: Indices
) -> Array:
    """Weights on the units whose mean runs off, which sum to one for each way in which it runs."""
    at = model.curvature(y[members], size[members], beta[members], alpha[members])
    leverage = model.basis.leverage(at.factor)
    # Beside the direction that stopped the climb, others may be on their way.
    running = np.abs(model.basis.times(at.move)) > 0.2
    return at.precision * leverage * (running | (leverage > SEPARATED))


def _adjustment(rule: MaximumLikelihood, variance: Array, A: Array) -> tuple[Array, Array, Array]:
    """log A or log(arctan Σγ)/n, with its two derivatives."""
    if rule.adjustment == "log":
        return np.log(A), 1 / A, -1 / A**2
    total, first, second = (
        factor * (top / (A + variance) ** power).sum(axis=1, keepdims=True)
        for factor, top, power in [(1, A, 1), (1, variance, 2), (-2, variance, 3)]
    )
    slope = 1 / ((1 + total**2) * np.arctan(total))
    bend = -(slope**2) - 2 * total * slope / (1 + total**2)
    n = len(variance)
    return np.log(np.arctan(total)) / n, slope * first / n, (bend * first**2 + slope * second) / n

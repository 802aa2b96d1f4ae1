"""Binomial and Poisson counts. z is the raw rate, y/size."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ebformula.error_models.base import ErrorModel
from ebformula.error_models.trials import Trials
from ebformula.numerics.arrays import Array, Mask, Matrix
from ebformula.numerics.basis import Basis
from ebformula.numerics.draws import Draws
from ebformula.numerics.families import Family

_ENOUGH_EVENTS = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class CountErrors(ErrorModel):
    """`trials(n)`, `neff(n)` and `exposure(E)`. σ² is that of the overall rate, not z's own."""

    family: Family
    size: Array
    offset: Array
    population: Array
    trial_variance: float = np.nan  # of a size of one, over all the fitted units

    @property
    def counts(self) -> Trials:
        """The sizes, offsets and populations."""
        return Trials(self.family, self.size, self.offset, self.population)

    @property
    def sample_size(self) -> Array:
        """The trials, or the exposure."""
        return self.size

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of a rate."""
        return 0.0, self.family.largest_rate

    def with_offset(self, offset: Array) -> tuple[Self, Array]:
        """An offset is on the link scale, so it cannot be taken from z."""
        return replace(self, offset=offset), np.zeros(len(offset))

    def describe(self) -> str:
        """The likelihood."""
        finite = ", from finite populations" * bool(np.isfinite(self.population).any())
        return f"those of {self.family.name} counts{finite}"

    def explain(self) -> str:
        """For a paper."""
        finite = " The target was the share in each unit's finite population."
        return f"The counts were taken as {self.family.name}, given each unit's true rate." + (
            finite * bool(np.isfinite(self.population).any())
        )

    def calibrate(
        self, z: Array, variance: Array, X: Matrix, basis: Basis | None
    ) -> tuple[Array, ErrorModel]:
        """Learn the variance of one trial: within units, if some have several."""
        overall = self.family.smoothed_rate(z @ self.size, self.size.sum())
        level, freedom = float(self.family.variance(overall)), np.sum(self.size[self._several] - 1)
        within = (self.size * self.family.variance(z))[self._several].sum()
        if self.family.largest_rate == 1 and within >= _ENOUGH_EVENTS:
            level = within / freedom
        return level / self.size, replace(self, trial_variance=level)

    def extend(
        self, other: Any, z: Array, variance: Array, X: Matrix | None
    ) -> tuple[Array, ErrorModel]:
        """A unit that is to be shrunk gets the fitted units' variance of one trial."""
        if X is None:
            return variance, other
        return self.trial_variance / other.size, replace(other, trial_variance=self.trial_variance)

    @property
    def _several(self) -> Mask:
        return self.size >= 2

    def simulate(self, mean: Array, A: Array | float, variance: Array, draws: Draws) -> Array:
        """New rates, for a link of N(offset + mean, A).

        Trials that are not whole are rounded, and the draws rescaled to keep their variance.
        """
        rate = self.family.rate(self.offset + mean + np.sqrt(A) * draws.normal())
        if self.family.largest_rate == np.inf:
            return draws.poisson(self.size * rate) / self.size
        whole = np.maximum(self.size.round(), 1)
        share = draws.binomial(whole, rate) / whole
        return np.clip(share + (np.sqrt(whole / self.size) - 1) * (share - rate), 0, 1)

    def truth(self, effects: Array, z: Array, draws: Draws) -> Array:
        """The rate or, in a finite population, the share once its unseen members are drawn."""
        rate, unseen = self.family.rate(self.offset + effects), self.population - self.size
        if (finite := np.isfinite(unseen)).any():
            whole = np.where(finite, np.clip(unseen.round(), 1, 1e15), 1)
            rate = np.where(finite, draws.binomial(whole, rate) / whole, rate)
        return self.counts.target(z, rate)

    def direct_variance(self, z: Array, variance: Array) -> Array:
        """y/E², or z(1 − z)/(n − 1) less the share that was seen. One trial takes the model's."""
        if self.family.largest_rate == np.inf:
            return np.maximum(z, 0) / self.size
        own = np.maximum(self.family.variance(z), 0) / np.maximum(self.size - 1, 1)
        return (1 - self.counts.seen) * np.where(self._several, own, variance)

    def probe(
        self, z: Array, variance: Array, estimate: Array, weights: Array, delta: float, draws: Draws
    ) -> tuple[Array, Array]:
        """One unit, chosen by its stake in the risk, loses an event or gains one."""
        own, (below, above) = self.direct_variance(z, variance)[0], self.counts.neighbours(z)
        chances = weights * own / (weights @ own) if own.any() else np.full(len(own), 1 / len(own))
        up = draws.uniform() < self.counts.share_upwards(z, estimate)
        steps = draws.one_of(chances) * (np.where(up, above, below) - z)
        return steps, np.divide(own, chances * steps, out=np.zeros(steps.shape), where=steps != 0)

    def direct_interval(self, z: Array, variance: Array, alpha: float) -> Array:
        """Exact intervals (Garwood 1936; Clopper and Pearson 1934)."""
        from scipy.special import betaincinv, gammaincinv

        y, levels = self.counts.events(z), np.array([[alpha / 2], [1 - alpha / 2]])
        events = np.maximum(y + np.array([[0], [1]]), 1e-12)
        if self.family.largest_rate == np.inf:
            return gammaincinv(events, levels) / self.size
        ends = betaincinv(events, np.maximum(self.size + 1 - events, 1e-12), levels)
        return self.counts.feasible(z, z + np.sqrt(1 - self.counts.seen) * (ends - z))

    def loss_variance(
        self, z: Array, variance: Array, estimate: Array, gamma: Array, weights: Array
    ) -> float:
        """The normal formula, at the variance that each unit's estimate implies."""
        own = (1 - self.counts.seen) * self.family.variance(np.clip(estimate, *self.bounds))
        return super().loss_variance(z, own / self.size, estimate, gamma, weights)

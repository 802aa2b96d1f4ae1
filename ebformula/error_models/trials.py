"""What is known of each unit's count, but for the count itself."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ebformula.numerics.arrays import Array
from ebformula.numerics.families import Family


@dataclass(frozen=True, eq=False)
class Trials:
    """y_i has mean size_i·λ_i, where link(λ_i) = offset_i + t_i and t_i has the prior.

    With a finite population, θ is the share among all its members: z among those that were seen,
    and a binomial draw at λ among the rest. Otherwise θ is λ.
    """

    family: Family
    size: Array  # trials or exposure; 0 for a unit that was not sampled
    offset: Array
    population: Array  # infinite if there is none

    @property
    def seen(self) -> Array:
        """The share of the population that was sampled."""
        return self.size / self.population

    @property
    def is_binary(self) -> bool:
        """Whether no unit has more than one trial."""
        return self.family.largest_rate == 1 and bool(np.all(self.size <= 1))

    def events(self, z: Array) -> Array:
        """The counts behind these rates."""
        return z * self.size

    def target(self, z: Array, rate: Array) -> Array:
        """The mean of θ, given the mean of λ."""
        return rate + self.seen * (z - rate)

    def unseen_variance(self, trial_variance: Array) -> Array:
        """What the members that were not seen add to θ's variance, given E λ(1 − λ)."""
        return (1 - self.seen) * trial_variance / self.population

    def feasible(self, z: Array, values: Array) -> Array:
        """The values, held within what θ can be."""
        least = self.seen * z
        return np.clip(
            values, least, least + (1 - self.seen) * min(self.family.largest_rate, 1e300)
        )

    def neighbours(self, z: Array) -> tuple[Array, Array]:
        """The rates at one event fewer and one more, within their range."""
        step = 1 / self.size
        return np.maximum(z - step, 0), np.minimum(z + step, self.family.largest_rate)

    def secant(self, z: Array, estimate: Array, rule: Callable[[Array], Array]) -> Array:
        """The slope that takes γ's place in Stein's lemma.

        Cov(g(Y), Y) is E Y·(g(Y) − g(Y − 1)) for a Poisson count (Hudson 1978). For a binomial one
        the steps down and up are mixed, by the estimated chances of a miss and of an event.
        """
        below, above = self.neighbours(z)
        down = (estimate - rule(below)) / np.maximum(z - below, 1e-6 / self.size)
        if self.family.largest_rate == np.inf:
            return down
        up = (rule(above) - estimate) / np.maximum(above - z, 1e-6 / self.size)
        return down + self.share_upwards(z, estimate) * (up - down)

    def share_upwards(self, z: Array, estimate: Array) -> Array:
        """The weight of the step up in `secant`. At either end of the range one step is left."""
        if self.family.largest_rate == np.inf:
            return np.zeros(z.shape)
        return np.where(z <= 0, 1, np.where(z >= 1, 0, np.clip(estimate, 0, 1)))

"""Normal errors whose variances were estimated from the same few observations as z."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ebformula.error_models.base import ErrorModel
from ebformula.error_models.pooling import Evidence, Pool
from ebformula.numerics.arrays import Array, Matrix
from ebformula.numerics.basis import Basis
from ebformula.numerics.draws import Draws


@dataclass(frozen=True, eq=False, kw_only=True)
class EstimatedErrors(ErrorModel):
    """`estimated(se, n)`. Rules weight by the posterior mean of each unit's true variance."""

    revises_variances = True

    y: Array  # n·se², or 0 where that is no estimate
    df: Array
    size: Array
    pool: Pool | None = None  # set by `calibrate`
    doubt: Array | float = 0.0  # the posterior variance of each true variance, over its square

    @property
    def sample_size(self) -> Array:
        """n, which is 0 where the unit was not sampled."""
        return np.nan_to_num(self.size)

    @property
    def level_variance(self) -> float:
        """The sampling variance of the pool's level."""
        return 0.0 if self.pool is None else self.pool.level_variance

    def calibrate(
        self, z: Array, variance: Array, X: Matrix, basis: Basis | None
    ) -> tuple[Array, ErrorModel]:
        """Learn how far the variances agree, and how they move with z."""
        pool = Pool.learn(Evidence(self.y, self.df, self.size), z, X, basis)
        return replace(self, pool=pool).extend(self, z, variance, X)

    def extend(
        self, other: Any, z: Array, variance: Array, X: Matrix | None
    ) -> tuple[Array, ErrorModel]:
        """Pool other units' variances with the fitted units'."""
        assert self.pool is not None
        v, doubt, _ = self.pool.variances(Evidence(other.y, other.df, other.size), z, X)
        return v / other.size, replace(other, pool=self.pool, doubt=doubt)

    def describe(self) -> str:
        """How far a typical unit's variance was pooled."""
        assert self.pool is not None
        events = self.pool.tau_squared * self.df / 2
        freed = ", freed of z's noise" * any(self.pool.slopes[1:])
        return f"estimated{freed}, and pooled by {np.median(1 / (1 + events)):.0%}"

    def explain(self) -> str:
        """For a paper."""
        assert self.pool is not None
        freed = ", after taking out what moved with the unit's own estimate" * any(
            self.pool.slopes[1:]
        )
        return (
            "The standard errors were themselves estimates, so each unit's variance was pooled "
            f"with the others' according to its degrees of freedom{freed}."
        )

    def cautious_variance(self, variance: Array) -> Array:
        """At least the unit's own se²: one wild draw makes both a far reading and a large se."""
        return np.maximum(variance, self.y / self.size)

    def simulate(self, mean: Array, A: Array | float, variance: Array, draws: Draws) -> Array:
        """Draw the true variances from their posteriors, and then z."""
        own, shared = np.log1p(self.doubt), self.level_variance
        level = draws.normal().mean(axis=1, keepdims=True) * np.sqrt(len(variance) * shared)
        logs = np.sqrt(own) * draws.normal() + level - (own + shared) / 2
        return super().simulate(mean, A, variance * np.exp(logs), draws)

    def loss_variance(
        self, z: Array, variance: Array, estimate: Array, gamma: Array, weights: Array
    ) -> float:
        """Add what comes of the errors in the variances: each unit's own, and the level's."""
        stake = weights * variance * (2 * gamma - 1)
        doubt = np.sum(stake**2 * self.doubt) + np.sum(stake) ** 2 * self.level_variance
        return super().loss_variance(z, variance, estimate, gamma, weights) + float(doubt)

"""What all methods with a linear prior mean share."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebformula.errors import InputError
from ebformula.findings import Coefficients, Equation
from ebformula.numerics.arrays import Array
from ebformula.protocol import Fit
from ebformula.sample import Sample


@dataclass(frozen=True, eq=False)
class RegressionFit(Fit):
    """A fit whose prior mean is Xβ."""

    beta: Array  # (B, p), in the coordinates of the sample's basis

    @property
    def is_regression(self) -> bool:
        """It is, whether or not the covariance has been formed yet."""
        return True

    def trend(self, sample: Sample) -> Array:
        """Xβ for any units: (B, n)."""
        return self.basis_for(sample).times(self.beta)

    @abstractmethod
    def covariance(self) -> Array:
        """The (p, p) covariance of β."""

    def coefficients(self) -> Coefficients:
        """β and its covariance."""
        return self._coefficients

    def equation(self) -> Equation | None:
        """A likelihood's: by Tweedie's formula, the score in the prior mean is (z − θ̂)/σ²."""
        sample, posterior = self.sample, self.posterior()
        if sample.units.is_joint or posterior.prior_variance is None:
            return None
        weights = 1 / (posterior.prior_variance + sample.variance)
        scores = (sample.z - posterior.mean) / sample.variance
        if posterior.linear is not None:
            scores = weights * (sample.z - posterior.prior_mean)
        return Equation(self.basis_for(sample), scores[0], weights[0], self.covariance())

    @cached_property
    def _coefficients(self) -> Coefficients:
        return Coefficients(
            self.basis_for(self.sample).coordinates, self.beta[0], self.covariance()
        )

    @property
    def jumps(self) -> bool:
        """Tuning that is smooth in z, bar rare ties between local optima."""
        return False


def stein_freedom(sample: Sample, method: str) -> int:
    """n − p − 2, which must be positive for James-Stein and the harmonic prior to be defined."""
    rank = sample.units.basis.rank
    if sample.n < rank + 3:
        raise InputError(
            f"{method} needs at least {rank + 3} sampled units for {rank} coefficient(s); got "
            f'{sample.n}. Drop terms from the formula, or use "reml".'
        )
    return sample.n - rank - 2


def median_fit(sample: Sample) -> Array:
    """Nearly least absolute deviations, which a few far units cannot move."""
    basis, se = sample.units.basis, np.sqrt(sample.variance)
    beta = np.zeros((len(sample.z), basis.rank))
    for _ in range(12 if basis.rank else 0):
        beta = basis.solve(
            sample.z, 1 / (se * np.maximum(np.abs(sample.z - basis.times(beta)), se))
        )
    return beta

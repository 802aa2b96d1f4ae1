"""Rates as a linear model sees them: one step of Fisher scoring away from a fitted prior."""

from dataclasses import dataclass, replace

import numpy as np

from ebformula.error_models.base import ErrorModel
from ebformula.numerics.arrays import Array
from ebformula.posteriors.counts import CountPosterior, trials_of
from ebformula.sample import Sample


@dataclass(frozen=True, eq=False)
class WorkingScale:
    """rate = centre + slope·(value − link), for each of n units.

    The centre is the prior mean of the rate, and the slope its derivative in the link, which is
    also the prior mean of one trial's variance. So a unit's σ² does not depend on its own count
    (Xie, Kou and Brown 2016), and coefficients are still log odds or log rate ratios.
    """

    link: Array
    centre: Array
    slope: Array

    @classmethod
    def about(cls, pilot: CountPosterior) -> "WorkingScale":
        """From a fit with B = 1."""
        slope = pilot.before.trial_variance(trials_of(pilot.sample))[0]
        return cls(pilot.prior.location[0], pilot.before.mean[0], np.maximum(slope, 1e-100))

    def values(self, rates: Array) -> Array:
        """From rates to the working scale."""
        return self.link + (rates - self.centre) / self.slope

    def rates(self, values: Array) -> Array:
        """And back."""
        return self.centre + self.slope * (values - self.link)

    def sample(self, counts: Sample) -> Sample:
        """The units with normal errors, and loss weights that keep the loss on the rates."""
        errors = ErrorModel(counts.errors.predictor, checked=False)
        if not counts.observed:
            return Sample(counts.z, replace(counts.units, errors=errors))
        trials = trials_of(counts)
        units = replace(counts.units, variance=1 / (trials.size * self.slope), errors=errors)
        weights = units.weigh(
            (np.maximum(1 - trials.seen, 1e-6) * self.slope / self.slope.max()) ** 2
        )
        return Sample(self.values(counts.z), units).with_loss_weights(weights)

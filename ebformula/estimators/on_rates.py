"""Any rule that knows only z and σ², applied to counts."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ebformula.estimators.counts.exact import CountFit, intercept_alone
from ebformula.estimators.counts.working import WorkingScale
from ebformula.estimators.fay_herriot import FayHerriot
from ebformula.findings import Coefficients, Details, Equation
from ebformula.numerics.arrays import Array
from ebformula.posteriors.base import Posterior
from ebformula.posteriors.counts import trials_of
from ebformula.protocol import Estimator, Fit
from ebformula.sample import Sample

_UNITS_PER_COLUMN = 5  # with fewer, a pilot with covariates would follow each unit's own count


def suited(estimator: Estimator, sample: Sample) -> Estimator:
    """The estimator in the form that takes this sample."""
    if sample.errors.counts is None or estimator.takes_counts:
        return estimator
    return OnRates(estimator)


@dataclass(frozen=True, eq=False)
class OnRates(Estimator):
    """`base`, on the working scale about the exact REML fit, with its rates held in range."""

    base: Estimator

    @property
    def name(self) -> str:
        """The base's name: to its user it is the same method."""
        return self.base.name

    @property
    def description(self) -> str:
        """For a paper."""
        return f"{self.base.description}, applied to the rates"

    def fit(self, sample: Sample) -> Fit:
        """Fit the pilot to the first response, and the base to them all."""
        first = sample.with_responses(sample.z[:1])
        flat = _UNITS_PER_COLUMN * sample.X.shape[1] > sample.n
        pilot = FayHerriot().fit(intercept_alone(first) if flat else first)
        assert isinstance(pilot, CountFit)
        scale = WorkingScale.about(pilot.posterior())
        return RateFit(
            self, sample, replace(pilot, flat=flat), scale, self.base.fit(scale.sample(sample))
        )


@dataclass(frozen=True, eq=False)
class RatePosterior(Posterior):
    """A rule's estimates, as rates."""

    scale: WorkingScale
    working: Posterior

    @classmethod
    def of(cls, sample: Sample, scale: WorkingScale, working: Posterior) -> "RatePosterior":
        """Map the estimates back, and hold them in range."""
        trials, free = trials_of(sample), scale.rates(working.mean)
        rate = np.clip(free, *sample.errors.bounds)
        gamma = trials.seen + (1 - trials.seen) * working.gamma * (rate == free)
        prior_mean = np.clip(scale.rates(working.prior_mean), *sample.errors.bounds)
        return cls(sample, trials.target(sample.z, rate), prior_mean, gamma, scale, working)

    @property
    def prior_variance(self) -> Array | None:
        """The rule's A, which is on the link scale to first order."""
        return self.working.prior_variance


@dataclass(frozen=True, eq=False)
class RateFit(Fit):
    """The base's fit to the working rates."""

    pilot: CountFit
    scale: WorkingScale
    inner: Fit

    def posterior(self) -> Posterior:
        """The base's estimates, as rates."""
        posterior = RatePosterior.of(self.sample, self.scale, self.inner.posterior())
        return _WithSecant(**vars(posterior), fit=self.inner)

    def predict(self, sample: Sample) -> Posterior:
        """The same for other units, sampled or not."""
        first = sample.with_responses(sample.z[:1])
        scale = WorkingScale.about(self.pilot.predict(first))
        return RatePosterior.of(sample, scale, self.inner.at(scale.sample(sample)))

    def predict_unsampled(self, sample: Sample) -> Posterior:
        """The base's prior means, as rates."""
        return self.predict(sample)

    def refit(self, responses: Array) -> Fit:
        """Refit the base on the same working scale. Its own coefficients follow the counts."""
        inner = self.inner.refit(self.scale.values(responses))
        return replace(self, sample=self.sample.with_responses(responses), inner=inner)

    def resample(self, responses: Array) -> Fit:
        """The same, in the bootstrap."""
        inner = self.inner.resample(self.scale.values(responses))
        return replace(self, sample=self.sample.with_responses(responses), inner=inner)

    def generator(self) -> Fit | None:
        """The pilot, unless it lacks covariates that the default method can fit."""
        return None if self.pilot.flat and self.sample.X.shape[1] < self.sample.n else self.pilot

    @property
    def jumps(self) -> bool:
        """Whether the base does."""
        return self.inner.jumps

    @property
    def converged(self) -> bool:
        """Whether the pilot and the base did."""
        return self.pilot.converged and self.inner.converged

    def coefficients(self) -> Coefficients | None:
        """The base's, for the link of the mean rate."""
        return self.inner.coefficients()

    def equation(self) -> Equation | None:
        """What those solve."""
        return self.inner.equation()

    def scale_coefficients(self) -> Coefficients | None:
        """The base's, on the working scale."""
        return self.inner.scale_coefficients()

    def gamma_curve(self, variance: Array) -> Array:
        """The base's, at the working variance of a typical unit."""
        return self.inner.gamma_curve(
            variance * np.median(self.inner.sample.variance / self.sample.variance)
        )

    def details(self) -> Details:
        """The base's tables, and the notes of both fits."""
        own = self.inner.details()
        return Details(own.tables, own.notes + self.pilot.details().notes)


@dataclass(frozen=True, eq=False)
class _WithSecant(RatePosterior):
    """The estimates of the fitted units, whose risk needs the rule at neighbouring counts."""

    fit: Fit

    @cached_property
    def secant(self) -> Array:
        """From the estimates at one event fewer, and one more."""
        sample, working, trials = self.sample, self.working, trials_of(self.sample)

        def rule(z: Array) -> Array:
            values = self.scale.values(z)
            if working.linear is None:
                moved = self.fit.predict(working.sample.with_responses(values)).mean
            else:
                moved = working.mean + working.gamma * (values - working.sample.z)
            return trials.target(z, np.clip(self.scale.rates(moved), *sample.errors.bounds))

        return trials.secant(sample.z, self.mean, rule)

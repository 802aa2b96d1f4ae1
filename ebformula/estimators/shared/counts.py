"""Shared terms with counts: normal readings fix each row's prior, and its own count is exact."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ebformula.error_models.base import ErrorModel
from ebformula.estimators.counts.exact import CountFit
from ebformula.estimators.counts.reports import (
    UPPER,
    deviance_residuals,
    linear_gamma,
    widest_interval,
)
from ebformula.estimators.separately import Separately
from ebformula.estimators.shared.doubt import mse_correction, prior_variance_error
from ebformula.estimators.shared.normal import SharedFit, first_point
from ebformula.estimators.shared.propagation import WIDEST, readings, settle
from ebformula.findings import Coefficients, CommonError, Component, Details, Likelihood
from ebformula.numerics.arrays import Array
from ebformula.numerics.draws import Draws
from ebformula.posteriors.base import NormalPosterior
from ebformula.posteriors.counts import CountPosterior, trials_of
from ebformula.posteriors.mixture import STANDARD_NORMAL, MixturePrior
from ebformula.protocol import Fit
from ebformula.sample import Sample
from ebformula.shared import criteria

_SEARCHED = 2_000  # rows, up to which the first readings get a full search for the best maximum


def _read_as(sample: Sample, z: Array, variance: Array) -> Sample:
    return sample.with_responses(z[None]).with_errors(variance, ErrorModel(sample.errors.predictor))


@dataclass(frozen=True, eq=False)
class SharedCountFit(Fit):
    """A normal fit to the readings, and the counts that it stands for."""

    inner: SharedFit
    alone: CountFit  # without the shared terms: the start, and any half events that β needs

    @classmethod
    def of(cls, alone: CountFit) -> "SharedCountFit":
        """Start from the fit with independent effects."""
        sample, A = alone.sample, alone.A(alone.sample)
        normal = _read_as(sample, *readings(alone.maximum, alone.trend(sample), A))
        first, origin, others = first_point(normal, alone.rule.restricted, max(A[0, 0], 0.02))
        if sample.n <= _SEARCHED:
            first = criteria.best_of(first, others)[0]
        return cls._propagated(alone, first, origin, alone.rule.restricted)

    @classmethod
    def _propagated(
        cls, alone: CountFit, first: criteria.Criterion, origin: Array, restricted: bool
    ) -> "SharedCountFit":
        sample, centre = alone.sample, alone.sample.units.design.times(origin)
        start = criteria.Likelihood(first.at, first.space, restricted)
        point, done = settle(alone.maximum, start, centre)
        normal = _read_as(sample, point.at.z + centre[0], point.at.solution.variance)
        inner = SharedFit.at_best(alone.estimator, normal, origin, point, done, restricted)
        return cls(alone.estimator, sample, replace(inner, source=sample), alone)

    def refit(self, responses: Array) -> Fit:
        """For counts near the fitted ones: an event moves a reading by its variance."""
        events = trials_of(self.sample).events(responses - self.sample.z)
        inner = self.inner.refit(self.inner.sample.z + events * self.inner.sample.variance)
        return replace(self, sample=self.sample.with_responses(responses), inner=inner)

    def resample(self, responses: Array) -> Fit:
        """A full fit to each response."""
        restricted, inner = self.alone.rule.restricted, self.inner
        fits = [
            self._propagated(self.alone.refit(z[None]), inner.best, inner.origin, restricted)
            for z in responses
        ]
        return Separately(self.estimator, self.sample.with_responses(responses), fits)

    def at(self, rows: Sample | None) -> CountPosterior:
        """Each row's exact likelihood, times its prior from all the other rows."""
        return self._fitted if rows is None else self._under(rows)

    @cached_property
    def _fitted(self) -> CountPosterior:
        return self._under(None)

    def _under(self, rows: Sample | None) -> CountPosterior:
        mean, A = self.inner.priors(rows, known_beta=not self.inner.restricted)
        prior = MixturePrior(mean, np.sqrt(np.minimum(A, WIDEST)), STANDARD_NORMAL)
        return CountPosterior.under(rows or self.sample, prior)

    def posterior(self) -> CountPosterior:
        """That of the fitted rows."""
        return self.at(None)

    def predict(self, sample: Sample) -> CountPosterior:
        """That of other rows."""
        return self.at(sample)

    def predict_unsampled(self, sample: Sample) -> CountPosterior:
        """The same."""
        return self.at(sample)

    @property
    def converged(self) -> bool:
        """Whether the readings and the parameters settled."""
        return self.inner.converged

    def generator(self) -> Fit:
        """REML's fit."""
        return self if self.inner.restricted else self._reml

    @cached_property
    def _reml(self) -> "SharedCountFit":
        return self._propagated(self.alone, self.inner.best, self.inner.origin, restricted=True)

    def _reading_variance(self, rows: Sample | None) -> Array:
        """That of each row's normal stand-in; infinite if it has no count."""
        if rows is None:
            return self.inner.sample.variance
        trials = trials_of(rows)
        with np.errstate(divide="ignore"):
            return 1 / (trials.size * self.at(rows).after.trial_variance(trials)[0])

    def mse(self, rows: Sample | None) -> Array | None:
        """The posterior variance, raised in the proportion that the readings' is."""
        if not self.inner.restricted:
            return None
        posterior, variance = self.at(rows), self._reading_variance(rows)
        added = mse_correction(self.inner.stencil(rows), variance)
        slope = (1 - trials_of(posterior.sample).seen) * posterior.after.trial_variance(
            trials_of(posterior.sample)
        )
        return posterior.variance + slope**2 * added

    @property
    def mse_source(self) -> str:
        """As without shared terms."""
        return self.alone.mse_source

    def robust_interval(self, rows: Sample | None, alpha: float) -> Array:
        """Credible intervals, widened to hold those at an upper bound on each row's A."""
        posterior = self.at(rows)
        A, doubt = posterior.prior_variance + 1e-12, prior_variance_error(self.inner.stencil(rows))
        means = np.repeat(posterior.prior.location, 2, axis=0)
        return widest_interval(
            posterior, means, np.vstack([A, A + UPPER * np.minimum(doubt, 1)]), alpha
        )

    def common_errors(self, rows: Sequence[Sample | None], draws: Draws) -> list[CommonError]:
        """The readings', less the share of a finite population's unseen members."""
        errors = self.inner.common_errors(rows, draws, list(map(self._reading_variance, rows)))
        found = []
        for each, error in zip(map(self.at, rows), errors, strict=True):
            of_rate = (1 - trials_of(each.sample).seen) ** 2 * each.after.second
            found.append(
                replace(error, share=error.share * of_rate / np.maximum(each.variance, 1e-300))
            )
        return found

    def draw_effects(self, rows: Sequence[Sample | None], draws: list[Draws]) -> list[Array]:
        """On the link scale."""
        return self.inner.draw_effects(rows, draws)

    def likelihood(self) -> Likelihood:
        """The readings', corrected by the ratio of each count's density to its reading's."""
        normal, (mean, A) = self.inner.likelihood(), self.inner.priors(None, known_beta=True)
        assert normal is not None
        exact = CountPosterior.under(self.sample, MixturePrior(mean, np.sqrt(A), STANDARD_NORMAL))
        stand_in = NormalPosterior.under(self.inner.sample, mean, A)
        return replace(
            normal,
            value=normal.value + float((exact.log_likelihood() - stand_in.log_likelihood())[0]),
        )

    def linearised(self) -> Fit:
        """The fit to the readings."""
        return self.inner

    def standardised_residuals(self) -> Array:
        """Deviance residuals about each row's prior."""
        return deviance_residuals(self._fitted)

    def gamma_curve(self, variance: Array) -> Array:
        """That of the best linear rule."""
        return linear_gamma(self._fitted, variance)

    def coefficients(self) -> Coefficients:
        """Log odds or log rate ratios."""
        return self.inner.coefficients()

    def prior_mean_variance(self, rows: Sample | None) -> None:
        """Each row's A already counts it."""

    def components(self, alpha: float) -> Mapping[str, Component]:
        """On the link scale."""
        return self.inner.components(alpha)

    def term_effects(self) -> list[tuple[Array, Array]]:
        """On the link scale."""
        return self.inner.term_effects()

    def details(self) -> Details:
        """Any note on a coefficient at infinity."""
        return self.alone.details()

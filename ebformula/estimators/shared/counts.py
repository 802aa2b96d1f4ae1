"""Shared terms with counts, by expectation propagation (Minka 2001).

Each count is stood in for by a normal reading, chosen so that the row's posterior mean and
variance are those that its exact likelihood gives under the prior N(m, A) from all other rows.
Readings and parameters are updated in turn. Estimates use the exact likelihood with that prior.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ebformula.error_models.base import ErrorModel
from ebformula.estimators.counts.exact import CountFit
from ebformula.estimators.counts.likelihood import Maximum
from ebformula.estimators.counts.reports import (
    UPPER,
    deviance_residuals,
    linear_gamma,
    widest_interval,
)
from ebformula.estimators.separately import Separately
from ebformula.estimators.shared.doubt import mse_correction, prior_variance_error
from ebformula.estimators.shared.normal import SharedFit, first_point
from ebformula.numerics.arrays import Array
from ebformula.numerics.draws import Draws
from ebformula.posteriors.base import NormalPosterior
from ebformula.posteriors.counts import CountPosterior, trials_of
from ebformula.posteriors.mixture import STANDARD_NORMAL, MixturePrior
from ebformula.protocol import Coefficients, CommonError, Component, Details, Fit, Likelihood
from ebformula.sample import Sample
from ebformula.shared import criteria
from ebformula.shared.derivatives import Derivatives

_WIDEST = 16.0  # stands for the infinite A of a row that alone bears on a fixed level
_ROUNDS = 300
_SETTLED = 3e-11  # for each row, the gain in log-likelihood that a round may still promise
_SEARCHED = 2_000  # rows, up to which the first readings get a full search for the best maximum


def _readings(maximum: Maximum, mean: Array, A: Array) -> tuple[Array, Array]:
    """The (n,) normal readings and their variances, under priors that are (1, n)."""
    A, model = np.minimum(A, _WIDEST), maximum.model
    _, slope, bend, *_ = model.derivatives(maximum.y, maximum.size, mean + model.offset, A)
    total = 1 / np.maximum(-bend, 1e-12)
    return (mean + slope * total)[0], np.maximum(total - A, 1e-9 * total)[0]


@dataclass(frozen=True, eq=False)
class SharedCountFit(Fit):
    """A normal fit to the readings, and the counts that it stands for."""

    inner: SharedFit
    alone: CountFit  # without the shared terms: the start, and any half events that β needs

    @classmethod
    def of(cls, alone: CountFit) -> "SharedCountFit":
        """Start from the fit with independent effects."""
        sample, A = alone.sample, alone.A(alone.sample)
        z, variance = _readings(alone.maximum, alone.trend(sample), A)
        normal = sample.with_responses(z[None]).with_errors(
            variance, ErrorModel(sample.errors.predictor)
        )
        first, origin, others = first_point(normal, alone.rule.restricted, max(A[0, 0], 0.02))
        if sample.n <= _SEARCHED:
            first = criteria.best_of(first, others)[0]
        return cls._propagated(alone, first, origin, alone.rule.restricted)

    @classmethod
    def _propagated(
        cls, alone: CountFit, first: criteria.Criterion, origin: Array, restricted: bool
    ) -> "SharedCountFit":
        sample, space, point = (
            alone.sample,
            first.space,
            criteria.Likelihood(first.at, first.space, restricted),
        )
        centre, reach, done = sample.units.design.times(origin), 1.0, False
        signal, before = np.full(sample.n, np.inf), np.zeros(len(point.parameters))
        for _ in range(_ROUNDS):
            solution, at, slope = point.at.solution, point.at, space.slope(point.parameters)
            gradient = slope * point.gradient
            step = space.step(
                point.parameters, gradient, point.curvature * np.outer(slope, slope), reach
            )
            mean = solution.cavity_mean(at.z, at.smooth.signal, not restricted)
            A = solution.cavity_variance(not restricted)[None]
            z, variance = _readings(alone.maximum, mean + centre, A)
            own = at.z - solution.shrinkage * (at.z - at.smooth.signal[0])
            moved = np.max((own - signal) ** 2 / (solution.posterior_variance() + 1e-6))
            if done := bool(max(moved / 100, gradient @ step) < _SETTLED * max(sample.n, 300)):
                break
            # A step that undoes most of the last one is a cycle, which shorter steps break.
            cycling = step @ before < -0.5 * (before @ before)
            reach = np.abs(step).max() / 2 if cycling else min(1.3 * reach, 1.0)
            parameters = space.natural(space.working(point.parameters) + step)
            at = Derivatives(solution.equations.solve(parameters, variance), z - centre[0])
            point, signal, before = replace(point, at=at), own, step
        errors = ErrorModel(sample.errors.predictor)
        normal = sample.with_responses(point.at.z + centre).with_errors(
            point.at.solution.variance, errors
        )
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
        prior = MixturePrior(mean, np.sqrt(np.minimum(A, _WIDEST)), STANDARD_NORMAL)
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
        errors, found = (
            self.inner.common_errors(rows, draws, list(map(self._reading_variance, rows))),
            [],
        )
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

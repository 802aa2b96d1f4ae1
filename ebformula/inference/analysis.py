"""A fit with its uncertainty, on the scale that was fitted. Each piece is computed once."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ebformula.inference.intervals import EffectMoments, credible_interval, normal_quantile
from ebformula.inference.precision import ChiSquareTest, precision_test
from ebformula.inference.replicates import FULL_REPS, Noise, Plan, default_reps
from ebformula.numerics.arrays import Array
from ebformula.numerics.laws import Law
from ebformula.posterior import (
    BayesPosterior,
    LinearPosterior,
    MixturePosterior,
    NormalPosterior,
    Posterior,
    PriorPosterior,
)
from ebformula.protocol import Estimator, Fit
from ebformula.sample import Sample


@dataclass(frozen=True, eq=False)
class Analysis:
    """A fit, and the models that supply what the method itself lacks."""

    fit: Fit
    fallback: Estimator  # fits a normal prior

    @cached_property
    def reference(self) -> Fit:
        """The fitted prior that the bootstrap draws from."""
        return self.fit.reference() or self._fallback_fit

    @cached_property
    def normal(self) -> Fit:
        """A normal model of the same data: the reference, if that is one."""
        if isinstance(self.fitted.reference, NormalPosterior):
            return self.reference
        return self._fallback_fit

    @cached_property
    def _fallback_fit(self) -> Fit:
        return self.fallback.fit(self.fit.sample)

    @cached_property
    def fitted(self) -> "Part":
        """The units that were fitted."""
        return Part(self, None)

    @property
    def has_prior(self) -> bool:
        """Whether the method fits a prior."""
        posterior = self.fitted.posterior
        return (
            self.reference is self.fit
            or isinstance(posterior, MixturePosterior)
            or self.fitted.has_own_law
        )

    @property
    def is_working(self) -> bool:
        """Whether decisions rest on a normal stand-in for a posterior."""
        return not (self.reference is self.fit or self.fitted.has_own_law)

    @cached_property
    def precision_test(self) -> ChiSquareTest | None:
        """Whether precision predicts the effect, beyond a linear function of the covariates."""
        sample = self.fit.sample
        linear = self.normal.coefficients() is not None or sample.X.shape[1] >= sample.n
        return precision_test(self.normal if linear else self._fallback_fit)

    @cached_property
    def moments(self) -> EffectMoments:
        """The moments behind robust intervals."""
        part, linear = self.fitted, self.normal.coefficients() is not None
        test = self.precision_test if linear else precision_test(self.normal)
        spread = part.normal.spread
        exchangeable = spread.size == 1 and (test is None or test.pvalue > 0.01)
        return EffectMoments.estimate(part.linear, spread, part.mean_variance, exchangeable)

    def part(self, sample: Sample) -> "Part":
        """The estimates of a block of rows, which may be the fitted ones."""
        return self.fitted if sample is self.fit.sample else Part(self, sample)

    def replicate(
        self, parts: list["Part"], noise: Noise
    ) -> list[tuple[Posterior, PriorPosterior]]:
        """Draw from the reference and refit. Each part gets the refit's view and the truth's."""
        responses = self.fitted.simulate(noise)
        refit, pairs = self.fit.refit(responses), []
        for part in parts:
            rows, truth = part.rows, part.reference
            if rows is None:
                truth = truth.given(responses)
            elif rows.observed:
                rows = rows.with_responses(part.simulate(noise))
                truth = truth.given(rows.z)
            pairs.append((refit.at(rows), truth))
        return pairs


@dataclass(frozen=True, eq=False)
class Part:
    """Rows that share a path: the fitted ones (None), new sampled ones, or unsampled ones."""

    analysis: Analysis
    rows: Sample | None

    @cached_property
    def posterior(self) -> Posterior:
        """The method's estimates."""
        return self.analysis.fit.at(self.rows)

    @cached_property
    def reference(self) -> PriorPosterior:
        """The posterior under the prior that the bootstrap draws from."""
        reference = self.analysis.reference
        posterior = self.posterior if reference is self.analysis.fit else reference.at(self.rows)
        if not isinstance(posterior, PriorPosterior):
            raise TypeError("Fit.reference() must return a fit whose posterior has a prior.")
        return posterior

    @cached_property
    def normal(self) -> NormalPosterior:
        """The posterior under the normal model."""
        normal = self.analysis.normal
        posterior = self.reference if normal is self.analysis.reference else normal.at(self.rows)
        assert isinstance(posterior, NormalPosterior)
        return posterior

    @cached_property
    def linear(self) -> LinearPosterior:
        """The method's linear form, or else the normal model's."""
        return self.posterior.linear or self.normal

    @cached_property
    def mean_variance(self) -> Array:
        """The sampling variance of that linear form's prior mean."""
        own = self.analysis.fit.prior_mean_variance(self.rows) if self.posterior.linear else None
        variance = self.analysis.normal.prior_mean_variance(self.rows) if own is None else own
        return np.zeros((1, 1)) if variance is None else variance

    @cached_property
    def correction(self) -> Array | float:
        """What the reference's posterior variance lacks, because its prior is estimated."""
        return self.analysis.reference.variance_correction(self.rows)

    @cached_property
    def formula_mse(self) -> Array | None:
        """The method's own MSE, if it has a formula."""
        return self.analysis.fit.mse(self.rows)

    @cached_property
    def mse(self) -> Array:
        """The formula's MSE, or the reference's posterior variance plus the bootstrap's excess."""
        mse = self.formula_mse
        if mse is None:
            mse = self.reference.variance + self.correction + self._excess()
        # With no coefficients and A = 0, a unit that was not sampled would seem known exactly.
        return mse if mse.all() else np.where(mse > 0, mse, self.analysis.moments.floor)

    @property
    def has_own_law(self) -> bool:
        """Whether the posterior is a true one that is not normal, under a prior worth trusting."""
        if isinstance(self.posterior, MixturePosterior):
            return self.analysis.reference is self.analysis.fit
        return isinstance(self.posterior, BayesPosterior) and not isinstance(
            self.posterior, NormalPosterior
        )

    def law(self) -> Law:
        """The method's own posterior, or else a normal one whose variance is the MSE."""
        if self.has_own_law and isinstance(self.posterior, BayesPosterior):
            return self.posterior.law()
        return Law.normal(self.posterior.mean, self.mse)

    def interval(self, alpha: float, kind: str) -> Array:
        """The (2, n) ends of the intervals."""
        if kind == "credible":
            return credible_interval(self.law(), alpha)
        if kind == "normal":
            centre, half = self.posterior.mean, normal_quantile(alpha) * np.sqrt(self.mse)
        else:
            centre, moments = self.linear.mean, self.analysis.moments
            half = moments.half_length(self.linear, self.normal.spread, self.mean_variance, alpha)
        return centre + np.array([[-1], [1]]) * half

    def simulate(self, noise: Noise) -> Array:
        """Responses drawn from the reference."""
        return self.reference.simulate(partial(noise.draw, self.posterior.sample))

    def _excess(self) -> Array:
        """E(θ̂* − posterior mean*)²: what it costs not to know the prior."""
        fitted, sample = self.analysis.fit.sample, self.posterior.sample
        plan = Plan(default_reps(max(fitted.n, sample.n)))
        excess = plan.average(self._squared_gap, fitted, sample.n, "MSE")[0]
        if plan.reps == FULL_REPS:
            return excess[None]
        # With few replicates, units of like variance pool theirs. The part of the excess that
        # depends on a unit's covariates has a formula, and is kept out of the pool.
        from scipy.ndimage import uniform_filter1d

        own = np.broadcast_to((1 - self.normal.gamma) ** 2 * self.mean_variance, sample.z.shape)[0]
        pooled = uniform_filter1d((excess - own)[sample.order], FULL_REPS // plan.reps)
        return np.maximum(own + pooled[sample.place], own / 2)[None]

    def _squared_gap(self, noise: Noise) -> Array:
        ((refit, truth),) = self.analysis.replicate([self], noise)
        return (refit.mean - truth.mean) ** 2

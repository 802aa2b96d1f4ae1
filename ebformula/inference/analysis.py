"""A fit with its uncertainty, on the scale that was fitted. Each piece is computed once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebformula.findings import StatedPrior
from ebformula.inference.intervals import EffectMoments, credible_interval, tangent_half_length
from ebformula.inference.precision import ChiSquareTest, precision_test
from ebformula.inference.replicates import FULL_REPS, Noise, Replication, default_reps
from ebformula.numerics.arrays import Array
from ebformula.numerics.mixtures import Distributions, normal_quantile
from ebformula.posteriors.base import BayesPosterior, LinearPosterior, NormalPosterior, Posterior
from ebformula.protocol import Estimator, Fit
from ebformula.sample import Sample

_WILD = 3.0  # times A + σ²: an excess that no sensible estimate could have


@dataclass(frozen=True, eq=False)
class Analysis:
    """A fit, and the two models that supply what the method itself lacks.

    The `generator` has the prior that the bootstrap draws from. The `normal` model scales the
    residuals. For the Fay-Herriot methods both are the fit itself.
    """

    source: Sample  # the units as they were read; the fit may have changed their variances
    fit: Fit
    fallback: Estimator  # fits a normal prior

    @cached_property
    def generator(self) -> Fit:
        """The fit whose prior the bootstrap draws from."""
        return self.fit.generator() or self.fallback.fit(self.fit.sample)

    @cached_property
    def normal(self) -> Fit:
        """A normal model of the same data: the generator, if that is one."""
        return self.fit.rival or self.generator.normal_model() or self.fallback.fit(self.fit.sample)

    @cached_property
    def fitted(self) -> "SubsetAnalysis":
        """The units that were fitted."""
        return SubsetAnalysis(self, None)

    @cached_property
    def has_prior(self) -> bool:
        """Whether the method fits a prior."""
        return self.fitted.posterior.priors() is not None

    @property
    def risk_reps(self) -> int:
        """The default number of refits behind the risk."""
        return default_reps(self.fit.sample, refit_cost=self.fit.refit_cost)

    @property
    def lacks_posterior(self) -> str | None:
        """Why decisions rest on a normal stand-in for a posterior, if they do."""
        if not self.has_prior:
            return "fits no prior"
        if not self.fit.supported:
            return "found too little evidence against a normal prior to trust its own"
        return None

    @cached_property
    def precision_test(self) -> ChiSquareTest | None:
        """Whether precision predicts the effect, beyond a linear function of the covariates."""
        sample = self.fit.sample
        linear = self.normal.is_regression or sample.X.shape[1] >= sample.n
        return precision_test((self.normal if linear else self.fallback.fit(sample)).linearised())

    @cached_property
    def moments(self) -> EffectMoments:
        """The moments behind robust intervals."""
        part, linear = self.fitted, self.normal.is_regression
        test = self.precision_test if linear else precision_test(self.normal.linearised())
        A = part.normal_posterior.A
        same_law = A.size == 1 or bool(self.fit.sample.units.is_joint)
        exchangeable = same_law and (test is None or test.pvalue > 0.01)
        return EffectMoments.estimate(part.linear, A, part.mean_variance, exchangeable)

    def of(self, sample: Sample) -> "SubsetAnalysis":
        """The analysis of some rows, which may be the fitted ones."""
        if sample is self.source:
            return self.fitted
        return SubsetAnalysis(self, sample.treated_like(self.fit.sample))

    def replicate(
        self, parts: list["SubsetAnalysis"], noise: Noise
    ) -> list[tuple[Posterior, BayesPosterior]]:
        """Draw from the generator and refit. Each part gets the refit's view and the truth's."""
        responses = self.fitted.simulate(noise)
        refit, pairs = self.fit.resample(responses), []
        for part in parts:
            rows, truth = part.rows, part.true_posterior
            if rows is None:
                truth = truth.given(responses)
            elif rows.observed:
                rows = rows.with_responses(part.simulate(noise))
                truth = truth.given(rows.z)
            pairs.append((refit.at(rows), truth))
        return pairs


@dataclass(frozen=True, eq=False)
class SubsetAnalysis:
    """Rows that share a path: the fitted ones (None), new sampled ones, or unsampled ones."""

    analysis: Analysis
    rows: Sample | None

    @cached_property
    def posterior(self) -> Posterior:
        """The method's estimates."""
        return self.analysis.fit.at(self.rows)

    @cached_property
    def prior(self) -> StatedPrior:
        """The prior mean and variance that users are shown."""
        own = StatedPrior(self.posterior.prior_mean, self.posterior.prior_variance)
        return self.analysis.fit.stated_prior(self.rows) or own

    @cached_property
    def normal_variance(self) -> Array:
        """The A that the normal model states."""
        normal = self.analysis.normal
        stated = normal.stated_prior(self.rows)
        A = stated.variance if stated else normal.at(self.rows).prior_variance
        assert A is not None
        return A

    @cached_property
    def true_posterior(self) -> BayesPosterior:
        """The posterior under the generator's prior, which is the truth in the bootstrap."""
        generator = self.analysis.generator
        posterior = self.posterior if generator is self.analysis.fit else generator.at(self.rows)
        if posterior.bayes is None:
            raise TypeError("Fit.generator() must return a fit whose posterior has a prior.")
        return posterior.bayes

    @cached_property
    def normal_posterior(self) -> NormalPosterior:
        """The posterior under the normal model."""
        own = None if self.analysis.fit.rival else self.true_posterior.normal
        normal = own or self.analysis.normal.at(self.rows).normal
        assert normal is not None
        return normal

    @cached_property
    def linear(self) -> LinearPosterior:
        """The method's linear form, or else the normal model's."""
        return self.posterior.linear or self.normal_posterior

    @cached_property
    def mean_variance(self) -> Array:
        """The sampling variance of that linear form's prior mean."""
        own = self.analysis.fit.prior_mean_variance(self.rows) if self.posterior.linear else None
        variance = self.analysis.normal.prior_mean_variance(self.rows) if own is None else own
        return np.zeros((1, 1)) if variance is None else variance

    @cached_property
    def correction(self) -> Array | float:
        """What the generator's posterior variance lacks, because it rests on estimates."""
        return self.analysis.generator.variance_correction(self.rows) + self._level_cost

    @cached_property
    def _level_cost(self) -> Array | float:
        """What an error in the level of all the variances adds to the MSE.

        Raising them by a share δ lowers the estimate of A by δ times their weighted mean, so b
        rises by δ·b·(A + mean σ²)/(A + σ²). As with g3, the posterior variance is biased by as
        much again.
        """
        fitted = self.analysis.fit.sample
        if not fitted.errors.level_variance:
            return 0.0
        normal = self.normal_posterior
        weights = (self.analysis.fitted.normal_posterior.A + fitted.variance) ** -2.0
        typical = np.sum(weights * fitted.variance) / weights.sum()
        change = ((1 - normal.gamma) * (normal.A + typical)) ** 2 * fitted.errors.level_variance
        return change / (normal.A + normal.sample.variance)

    @cached_property
    def formula_mse(self) -> Array | None:
        """The method's own MSE, if it has a formula."""
        return self.analysis.fit.mse(self.rows)

    @cached_property
    def mse(self) -> Array:
        """The formula's MSE, or the generator's posterior variance plus the bootstrap's excess."""
        if self.formula_mse is None and self.analysis.fit.sample.units.is_joint:
            # Refits are too slow here, so it is the error of these estimates given these data.
            normal, truth = self.analysis.normal, self.true_posterior
            own, bayes = normal.mse(self.rows), normal.at(self.rows).bayes
            assert own is not None
            assert bayes is not None
            mse = own - bayes.variance + truth.variance + (self.posterior.mean - truth.mean) ** 2
            mse = mse + 2 * self._level_cost
        elif self.formula_mse is None:
            mse = self.true_posterior.variance + self.correction + self._held(self._excess())
        else:
            mse = self.formula_mse + 2 * self._level_cost
        # With no coefficients and A = 0, a unit that was not sampled would seem known exactly.
        if mse.all() or self.posterior.sample.errors.counts:
            return mse
        return np.where(mse > 0, mse, self.analysis.moments.floor)

    @cached_property
    def steady_mse(self) -> Array:
        """The formula's MSE or, without one, the generator's: equal rows get equal values."""
        if self.formula_mse is not None and np.isfinite(self.formula_mse).all():
            return self.mse
        own = self.analysis.normal.mse(self.rows) if self.true_posterior.normal else None
        return self.true_posterior.variance if own is None else own

    def _held(self, excess: Array) -> Array:
        """A rule may go far wrong in some replicates. That counts only if it has here too."""
        normal = self.normal_posterior
        actual = (self.posterior.mean - self.true_posterior.mean) ** 2
        return np.minimum(excess, np.maximum(_WILD * (normal.A + normal.sample.variance), actual))

    @property
    def _deciding(self) -> Posterior:
        """The method's posterior or, for a mixture, the generator's version of it."""
        return self.posterior if self.true_posterior.normal else self.true_posterior

    def distributions(self) -> Distributions:
        """The posteriors that decisions rest on: the method's own, or normal with its MSE."""
        if self.analysis.lacks_posterior:
            return Distributions.normal(self.posterior.mean, self.mse)
        return self._deciding.distributions(lambda: self.mse)

    def priors(self) -> Distributions:
        """The priors behind `distributions`."""
        shaped = not self.analysis.lacks_posterior and self._deciding.normal is None
        # A count's prior is cut into cells of its own, which do not match the posterior's.
        if shaped and not self.posterior.sample.errors.counts and (own := self._deciding.priors()):
            return own
        prior_mean = np.broadcast_to(self.posterior.prior_mean, self.posterior.mean.shape)
        return Distributions.normal(prior_mean, self.normal_posterior.A)

    def interval(self, alpha: float, kind: str) -> Array:
        """The (2, n) ends of the intervals."""
        if kind == "credible":
            return credible_interval(self.distributions(), alpha)
        sample, sides = self.posterior.sample, np.array([[-1], [1]])
        if kind == "normal":
            return self.posterior.mean + sides * normal_quantile(alpha) * np.sqrt(self.mse)
        if (own := self.analysis.normal.robust_interval(self.rows, alpha)) is not None:
            return self._holding_estimates(own, alpha)
        half = self._half_length(alpha) * self.analysis.fit.sample.errors.widening(alpha)
        ends = self.posterior.mean + sides * half
        if not sample.observed:
            return ends
        # Which of the two is shorter does not depend on the unit's own noise, so both still cover.
        direct = sample.errors.direct_interval(sample.z[0], sample.variance, alpha)
        return np.where(direct[1] - direct[0] < 2 * half, direct, ends)

    def _holding_estimates(self, ends: Array, alpha: float) -> Array:
        """Where the method's estimate is outside the normal model's interval, add its own."""
        mean, sample = self.posterior.mean[0], self.posterior.sample
        far = np.flatnonzero((mean < ends[0]) | (mean > ends[1]))
        if len(far) and sample.observed:
            own = sample.errors.take(far).direct_interval(
                sample.z[0, far], sample.variance[far], alpha
            )
            ends[:, far] = np.minimum(ends[0, far], own[0]), np.maximum(ends[1, far], own[1])
        return ends

    def _half_length(self, alpha: float) -> Array:
        """The robust interval's. A rule that is not linear has its own MSE to go by as well."""
        A, moments = self.normal_posterior.A, self.analysis.moments
        half = moments.half_length(self.linear, A, self.mean_variance, alpha)
        if self.posterior.linear is self.posterior:
            return half
        half = np.maximum(half, normal_quantile(alpha) * np.sqrt(self.mse))
        if self.true_posterior.normal is not None:
            return half
        # The normal model's moments count the outliers and the slab against every unit.
        return np.minimum(half, tangent_half_length(self.true_posterior, self.mse, alpha))

    def simulate(self, noise: Noise) -> Array:
        """Responses drawn from the generator."""
        return self.true_posterior.simulate(noise.on(self.posterior.sample))

    def _excess(self) -> Array:
        """E(θ̂* − posterior mean*)²: what it costs not to know the prior."""
        fitted, sample = self.analysis.fit.sample, self.posterior.sample
        replication = Replication(default_reps(fitted, sample.n))
        excess = replication.average(self._squared_gap, fitted, sample.n, "MSE")[0]
        if replication.reps == FULL_REPS:
            return excess[None]
        # With few replicates, units of like variance pool theirs. The part of the excess that
        # depends on a unit's covariates has a formula, and is kept out of the pool.
        from scipy.ndimage import uniform_filter1d

        own = np.broadcast_to(
            (1 - self.normal_posterior.gamma) ** 2 * self.mean_variance, sample.z.shape
        )[0]
        pooled = uniform_filter1d((excess - own)[sample.order], FULL_REPS // replication.reps)
        return np.maximum(own + pooled[sample.place], own / 2)[None]

    def _squared_gap(self, noise: Noise) -> Array:
        ((refit, truth),) = self.analysis.replicate([self], noise)
        return (refit.mean - truth.mean) ** 2

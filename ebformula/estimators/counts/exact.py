"""Counts under a normal prior on the link scale, fitted by their exact likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ebformula.estimators.counts.likelihood import Maximum
from ebformula.estimators.counts.reports import (
    UPPER,
    deviance_residuals,
    linear_gamma,
    widest_interval,
)
from ebformula.estimators.counts.working import WorkingScale
from ebformula.estimators.linear import RegressionFit
from ebformula.estimators.location_scale import PENALISED, invert_information, scale_index
from ebformula.estimators.variance import MaximumLikelihood
from ebformula.findings import Coefficients, Details, Equation, Likelihood, Note
from ebformula.numerics.arrays import Array
from ebformula.numerics.basis import Basis
from ebformula.numerics.glmm import LARGEST_A, Curvature
from ebformula.numerics.mixtures import normal_quantile
from ebformula.posteriors.counts import CountPosterior, trials_of
from ebformula.posteriors.mixture import STANDARD_NORMAL, MixturePrior, Tail, tail_weight
from ebformula.protocol import Estimator, Fit
from ebformula.sample import Sample

_MOST_DOUBT = 1.0  # the largest standard error of A that the MSE and the intervals heed


def intercept_alone(sample: Sample) -> Sample:
    """The same units under `~ 1`."""
    return Sample(sample.z, replace(sample.units, X=np.ones((sample.n, 1)), W=None))


@dataclass(frozen=True, eq=False)
class CountFit(RegressionFit):
    """link(λ_i) ~ N(offset_i + x_i′β, A_i)."""

    rule: MaximumLikelihood
    maximum: Maximum
    linear_method: Estimator  # REML, for the working rates
    guarded: bool = False  # whether the prior has a heavy tail
    flat: bool = False  # whether it was fitted with an intercept alone, whatever X other units have

    @classmethod
    def of(
        cls, estimator: Estimator, sample: Sample, rule: MaximumLikelihood, reml: Estimator
    ) -> "CountFit":
        """Maximise the likelihood."""
        maximum = Maximum.of(sample, rule)
        return cls(estimator, sample, maximum.beta, rule, maximum, reml)

    def refit(self, responses: Array) -> "CountFit":
        """Climb from this fit."""
        sample = self.sample.with_responses(responses)
        maximum = self.maximum.again(sample)
        return replace(self, sample=sample, beta=maximum.beta, maximum=maximum)

    def basis_for(self, sample: Sample) -> Basis:
        """Any units' covariates, in the coordinates of β."""
        return super().basis_for(intercept_alone(sample) if self.flat else sample)

    def A(self, sample: Sample) -> Array:
        """The prior variance of any units: (B, 1), or (B, n)."""
        maximum = self.maximum
        if maximum.scale is None:
            return maximum.model.prior_variance(maximum.alpha)
        return np.exp(
            np.minimum(scale_index(maximum.scale, maximum.alpha, sample), np.log(LARGEST_A))
        )

    def posterior(self) -> CountPosterior:
        """The estimates of the fitted units."""
        return self._fitted

    @cached_property
    def _fitted(self) -> CountPosterior:
        return self.predict(self.sample)

    def predict(self, sample: Sample) -> CountPosterior:
        """The posterior means of the rates."""
        tail = (
            Tail(tail_weight(self.sample.n), np.ones((1, 1)), np.ones((1, 1)))
            if self.guarded
            else None
        )
        prior = MixturePrior(self.trend(sample), np.sqrt(self.A(sample)), STANDARD_NORMAL, tail)
        return CountPosterior.under(sample, prior)

    def predict_unsampled(self, sample: Sample) -> CountPosterior:
        """The prior means, which a size of zero gives."""
        return self.predict(sample)

    def _at(self, rows: Sample | None) -> CountPosterior:
        return self._fitted if rows is None else self.predict(rows)

    @property
    def converged(self) -> bool:
        """Whether Newton's method settled."""
        return bool(self.maximum.settled.all())

    def generator(self) -> Fit:
        """The model has a prior of its own."""
        return self

    def linearised(self) -> Fit:
        """REML on the working rates."""
        return self.linear_method.fit(WorkingScale.about(self._fitted).sample(self.sample))

    def gamma_curve(self, variance: Array) -> Array:
        """That of the best linear rule, averaged over the units."""
        return linear_gamma(self._fitted, variance)

    def standardised_residuals(self) -> Array:
        """Deviance residuals, since Pearson's are skewed where events are few."""
        return deviance_residuals(self._fitted)

    @cached_property
    def _curvature(self) -> Curvature:
        maximum = self.maximum
        return maximum.model.curvature(maximum.y, maximum.size, maximum.beta, maximum.alpha)

    @cached_property
    def _alpha_covariance(self) -> Array:
        """From the observed information or, at A = 0, from the expected."""
        observed = self._curvature.information[0]
        inside = self.A(self.sample).all() and np.linalg.eigvalsh(observed).min() > 0
        return invert_information(observed) if inside else self._expected_covariance

    @cached_property
    def _expected_covariance(self) -> Array:
        model = self.maximum.model
        chain = (self.A(self.sample) + model.shift) * self._curvature.precision * model.scale
        return invert_information(chain @ chain.T / 2 + model.ridge * np.eye(len(chain)))

    def covariance(self) -> Array:
        """β's block of the inverse of the joint information. At A = 0, A is taken as fixed."""
        at = self._curvature
        free = at.drift[0].T @ self._alpha_covariance @ at.drift[0]
        return at.factor.inverse()[0] + free * self.A(self.sample).all()

    def equation(self) -> Equation:
        """Each count's score is its excess over its posterior mean."""
        sample, (weights,) = self.sample, self._curvature.precision
        scores = trials_of(sample).events(sample.z - self._fitted.after.mean)[0]
        return Equation(
            self.basis_for(sample), scores, np.maximum(weights, 1e-9), self.covariance()
        )

    def scale_coefficients(self) -> Coefficients | None:
        """α, for log A."""
        if (scale := self.maximum.scale) is None:
            return None
        return Coefficients(scale.coordinates, self.maximum.alpha[0], self._alpha_covariance)

    def prior_variance_se(self) -> float | None:
        """From the information, where there is one A."""
        if self.maximum.scale is not None:
            return None
        return float(np.exp(self.maximum.alpha[0, 0]) * self._alpha_covariance[0, 0] ** 0.5)

    def prior_variance_interval(self, alpha: float) -> tuple[float, float] | None:
        """The values of A that a likelihood-ratio test accepts."""
        if self.maximum.scale is not None:
            return None
        if self.rule.adjustment is not None:
            return self._plain(self.rule.restricted).prior_variance_interval(alpha)
        from scipy.optimize import brentq

        best, reach = self.maximum, normal_quantile(alpha)
        model, centre = replace(best.model, fixed=True), best.alpha[0, 0]
        step = reach * self._alpha_covariance[0, 0] ** 0.5

        def excess(point: float) -> float:
            start = best.beta + (point - centre) * self._curvature.drift[0] * (
                abs(point - centre) < 1
            )
            value = model.maximise(best.y, best.size, start, np.array([[point]]))[2][0]
            return np.sqrt(max(2 * (best.value[0] - value), 0)) - reach

        def end(sign: int, limit: float) -> float:
            # With so much information the likelihood is a parabola in log(A + shift).
            if step < 0.03:
                return sign * min(sign * centre + step, sign * limit)
            near = sign * min(sign * centre + 2 * step, sign * limit)
            outer = next((x for x in (near, limit) if excess(x) > 0), None)
            return (
                limit if outer is None else brentq(excess, centre, outer, xtol=1e-4 * min(step, 1))
            )

        ends = [[end(-1, np.log(model.shift))], [end(1, np.log(LARGEST_A + model.shift))]]
        low, high = model.prior_variance(np.array(ends))[:, 0]
        return float(low), float(high)

    def _plain(self, restricted: bool) -> "CountFit":
        rule = MaximumLikelihood(restricted)
        return (
            self
            if rule == self.rule
            else self.of(self.estimator, self.sample, rule, self.linear_method)
        )

    @cached_property
    def _reml(self) -> "CountFit":
        return self._plain(restricted=True)

    def _doubts(self, sample: Sample) -> tuple[Array, Array, Array]:
        """Var x′β at a fixed A; (k, n) independent errors in A; and how x′β moves with them."""
        basis, maximum = self.basis_for(sample), self.maximum
        sizes, axes = np.linalg.eigh(self._expected_covariance)
        root = (axes * np.sqrt(np.maximum(sizes, 0))).T
        W = np.ones((1, 1))
        if maximum.scale is not None:
            W = Basis.of(sample.units.W, maximum.scale.coordinates).dense
        errors = root @ W * (self.A(sample) + maximum.model.shift)
        held = _MOST_DOUBT / np.maximum(np.linalg.norm(errors, axis=0), _MOST_DOUBT)
        moved = basis.times(root @ self._curvature.drift[0])
        return basis.leverage(self._curvature.factor), held * errors, held * moved

    def _costs(self, posterior: CountPosterior) -> tuple[Array, Array]:
        """What the errors in β and in A add to each unit's MSE, by the delta method.

        The posterior mean's derivatives in the prior's mean and variance are polynomials in the
        posterior moments of the rate.
        """
        trials, after = trials_of(posterior.sample), posterior.after
        size, bend = trials.size, 1 / trials.family.largest_rate
        tilt, trial_variance = 1 - 2 * bend * after.mean, after.trial_variance(trials)
        joint = tilt * after.second - bend * after.third  # Cov(λ, the variance of a trial)
        first = trial_variance - size * after.second
        second = tilt * trial_variance - (2 * bend + 3 * size) * joint + size**2 * after.third
        in_A = second / 2 + first * size * (posterior.sample.z - after.mean)
        fixed, errors, moved = self._doubts(posterior.sample)
        unseen = (1 - trials.seen) ** 2
        from_A = ((in_A * errors + first * moved) ** 2).sum(axis=0, keepdims=True)
        # No error in A can move an estimate much past the direct one.
        most = (
            (posterior.sample.z - after.mean) ** 2 + after.second
            if posterior.sample.observed
            else np.inf
        )
        return unseen * first**2 * fixed, unseen * np.minimum(from_A, most)

    def mse(self, rows: Sample | None) -> Array:
        """The posterior variance, and what the errors in β and A add. Or REML's, moved."""
        posterior = self._at(rows)
        if self._reml is not self:
            return self._reml.mse(rows) + (posterior.mean - self._reml._at(rows).mean) ** 2
        from_beta, from_A = self._costs(posterior)
        return posterior.variance + from_beta + from_A * (1 + self._bias_share)

    @property
    def mse_source(self) -> str:
        """What `mse` adds up."""
        return "the posterior variance, plus the cost of estimating the prior"

    def variance_correction(self, rows: Sample | None) -> Array:
        """The counterpart of g3, by which the posterior variance is too small on average."""
        return self._costs(self._at(rows))[1] * self._bias_share

    @cached_property
    def _bias_share(self) -> float:
        """That bias, over the cost of A's error: 1, but near A = 0 the bound on A outweighs it."""
        errors = np.linalg.norm(self._doubts(self.sample)[1], axis=0)
        distance = float(np.mean(self.A(self.sample)) / errors.mean())
        return float(np.interp(distance, [0, 1, 3], [0, -1, 1]))

    def prior_mean_variance(self, rows: Sample | None) -> Array:
        """On the scale of the rates."""
        posterior = self._at(rows)
        slope = posterior.before.trial_variance(trials_of(posterior.sample))
        return slope**2 * self._doubts(posterior.sample)[0]

    def robust_interval(self, rows: Sample | None, alpha: float) -> Array:
        """Credible intervals that count β's error, widened to hold those at an upper bound on A."""
        if self._reml is not self:
            return self._reml.robust_interval(rows, alpha)
        sample, posterior = rows or self.sample, self._at(rows)
        fixed, errors, moved = self._doubts(sample)
        doubt = np.linalg.norm(errors, axis=0)
        mean, A = self.trend(sample), self.A(sample) + fixed + 1e-12
        means = np.vstack([mean, mean + UPPER * (errors * moved).sum(axis=0) / doubt])
        variances = np.vstack([A, A + UPPER * doubt])
        return widest_interval(posterior, means, variances, alpha)

    def likelihood(self) -> Likelihood:
        """The log-likelihood of the counts, constants included."""
        count = self.beta.shape[1] + self.maximum.alpha.shape[1]
        return Likelihood(float(self._fitted.log_likelihood()[0]), count, self.rule.restricted)

    def details(self) -> Details:
        """Say where a maximum was at infinity."""
        added = self.maximum.size[0] > trials_of(self.sample).size
        separated = Note(
            f"{added.sum():,} units are in a level or a range with no events, or with nothing "
            "else, so a coefficient has no finite estimate. Half an event was added there, at the "
            "overall rate.",
            "Consider merging levels.",
        )
        return Details(
            notes=(separated,) * bool(added.any()) + (PENALISED,) * bool(self.maximum.model.ridge)
        )

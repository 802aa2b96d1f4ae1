"""Any method, with a smooth term in log σ added to its covariates."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ebformula.estimators.checked import Checked
from ebformula.numerics.arrays import Array, with_columns
from ebformula.posteriors.base import Posterior
from ebformula.protocol import Estimator, Fit
from ebformula.sample import Sample


@dataclass(frozen=True, eq=False)
class WithPrecision(Estimator):
    """`base`, with a natural cubic spline in log σ of `df` degrees of freedom in its prior mean."""

    base: Estimator
    df: int

    @property
    def name(self) -> str:
        """The base's name, with the added term."""
        return f"{self.base.name} + " + ("log(se)" if self.df == 1 else f"ns(log(se), {self.df})")

    @property
    def takes_counts(self) -> bool:
        """Whether the base does."""
        return self.base.takes_counts

    def fit(self, sample: Sample) -> Fit:
        """Place the knots at quantiles, and fit the base."""
        logs = _logs(sample)
        knots = np.quantile(logs, np.linspace(0, 1, self.df + 1))
        knots = knots[np.diff(knots, prepend=-np.inf) > 1e-6 * np.ptp(logs)]
        return PrecisionFit(self, sample, self.base.fit(_extend(sample, knots)), knots)


def _logs(sample: Sample) -> Array:
    assert sample.errors.predictor is not None
    return np.log(sample.errors.predictor)


def _extend(sample: Sample, knots: Array) -> Sample:
    """Append the spline, which is held constant outside its knots."""
    ends = (knots - knots[0]) / (knots[-1] - knots[0])
    x = np.interp(_logs(sample), knots, ends)[:, None]
    cubes = np.maximum(x - ends[:-1], 0) ** 3 / (1 - ends[:-1])
    terms = np.hstack([np.ones_like(x), x, cubes[:, :-1] - cubes[:, -1:]])
    return Sample(sample.z, replace(sample.units, X=with_columns(sample.X, terms)))


@dataclass(frozen=True, eq=False)
class PrecisionFit(Fit):
    """The base's fit to the extended covariates."""

    estimator: WithPrecision
    inner: Fit
    knots: Array
    origin: "PrecisionFit | None" = None  # the fit that this is a refit of

    @cached_property
    def plain(self) -> Fit:
        """The base's fit without the spline."""
        if self.origin is None:
            return self.estimator.base.fit(self.sample)
        return self.origin.plain.resample(self.sample.z)

    def posterior(self) -> Posterior:
        """The base's estimates."""
        return self.inner.posterior()

    def predict(self, sample: Sample) -> Posterior:
        """The base's, with the spline at the new variances."""
        return self.inner.predict(_extend(sample, self.knots))

    def predict_unsampled(self, sample: Sample) -> Posterior:
        """A unit that was not sampled has no σ, so it is predicted without the spline."""
        return self.plain.predict_unsampled(sample)

    def refit(self, responses: Array) -> Fit:
        """Refit the base, keeping the extended design."""
        sample = self.sample.with_responses(responses)
        return PrecisionFit(self.estimator, sample, self.inner.refit(responses), self.knots, self)

    def resample(self, responses: Array) -> Fit:
        """The same, in the bootstrap."""
        sample = self.sample.with_responses(responses)
        return PrecisionFit(
            self.estimator, sample, self.inner.resample(responses), self.knots, self
        )

    def generator(self) -> Fit:
        """A normal prior about a mean with the same spline."""
        return replace(self.estimator, base=Checked(noise=False)).fit(self.sample)

    def prior_mean_variance(self, rows: Sample | None) -> Array | None:
        """The base's, which counts the spline's coefficients where a unit has a σ."""
        if rows is not None and not rows.observed:
            return self.plain.prior_mean_variance(rows)
        return self.inner.prior_mean_variance(rows and _extend(rows, self.knots))

    def robust_interval(self, rows: Sample | None, alpha: float) -> Array | None:
        """The base's, about the spline where a unit has a σ."""
        if rows is not None and not rows.observed:
            return self.plain.robust_interval(rows, alpha)
        return self.inner.robust_interval(rows and _extend(rows, self.knots), alpha)

    def linearised(self) -> Fit:
        """The base's, with the spline."""
        return self.inner.linearised()

    def standardised_residuals(self) -> Array | None:
        """The base's, about the spline."""
        return self.inner.standardised_residuals()

    def gamma_curve(self, variance: Array) -> Array:
        """The base's curve: the spline moves only the prior mean."""
        return self.inner.gamma_curve(variance)

    @property
    def jumps(self) -> bool:
        """Whether the base does; the knots do not depend on z."""
        return self.inner.jumps

    @property
    def converged(self) -> bool:
        """Whether the base did."""
        return self.inner.converged

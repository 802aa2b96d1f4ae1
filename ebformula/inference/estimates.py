"""The estimates of every input row, on the scale that is reported."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ebformula.errors import check_choice, check_probability
from ebformula.inference.analysis import Analysis, SubsetAnalysis
from ebformula.inference.intervals import KINDS
from ebformula.inference.replicates import Noise, Replication
from ebformula.inference.risk import Risk, RiskProbe
from ebformula.layout import Layout, Subset
from ebformula.numerics.arrays import Array, Indices
from ebformula.posteriors.base import BayesPosterior, Posterior
from ebformula.sample import Sample, Units
from ebformula.transforms import Transform


@dataclass(frozen=True, eq=False)
class Replicates:
    """Bootstrap estimates, with the mean and variance of the truth given each replicate's data.

    Integrating the truth out, instead of drawing it, halves the draws and removes their noise.
    """

    estimate: Array  # (R, N)
    truth: Array  # (R, N)
    variance: Array  # (R, N) or (1, N)

    def squared_error(self) -> Array:
        """E(estimate − θ)², given the replicate's data."""
        return (self.estimate - self.truth) ** 2 + self.variance


@dataclass(frozen=True, eq=False)
class Estimates:
    """A fit applied to N rows. Each array has one entry for each row."""

    analysis: Analysis
    layout: Layout

    @cached_property
    def parts(self) -> list[SubsetAnalysis]:
        """The estimates of each subset of the layout."""
        return [self.analysis.of(subset.sample) for subset in self.layout.subsets]

    @cached_property
    def unshrunk(self) -> tuple[Array, Array]:
        """The estimates and MSE of rows that keep their direct estimates."""
        observed, (rows, rest) = self.layout.observations, self.direct_rows
        known = np.where(np.isnan(observed.z), np.nan, 1)
        mse = observed.se**2 * known
        if rest.errors.revises_variances:
            mse[rows] = self.reported_variance(observed.direct[rows], rest.variance)
        return observed.direct * known, mse

    @property
    def _kept(self) -> tuple[Array, Array] | tuple[float, float]:
        """The same, without the work if there are no such rows."""
        return (np.nan, np.nan) if self.layout.is_whole else self.unshrunk

    @cached_property
    def direct_rows(self) -> tuple[Indices, Sample]:
        """Those rows, and their z and variances on the fitted scale."""
        observed, rows = self.layout.observations, self.layout.unshrunk_rows()
        z, given = observed.z[rows], observed.variance[rows]
        variance, errors = self.analysis.fit.sample.errors.extend(
            observed.errors.take(rows), z, given, None
        )
        units = Units(variance * (given > 0), np.empty((len(rows), 0)), errors=errors)
        return rows, Sample(z[None], units)

    @property
    def sampling_variance(self) -> Array:
        """The σ² that each row was weighted by, on the fitted scale; NaN if it was not sampled."""
        variance = self.gather(np.nan, lambda _, part: part.normal_posterior.sample.variance[None])
        variance[self.direct_rows[0]] = self.direct_rows[1].variance
        return np.where(np.isinf(variance), np.nan, variance)

    @property
    def adjustment(self) -> str | None:
        """How the model's estimates were adjusted to meet targets, if they were."""
        return None

    @property
    def unadjusted(self) -> "Estimates":
        """The model's own estimates."""
        return self

    @property
    def anchor(self) -> "Estimates":
        """The last estimates that were not moved to a target that may be wrong."""
        return self

    def gather(
        self, default: Array | float, value: Callable[[Subset, SubsetAnalysis], Array]
    ) -> Array:
        """One value for each row, from each subset's."""
        values = [value(*pair) for pair in zip(self.layout.subsets, self.parts, strict=True)]
        return self.layout.fill(default, values)[0]

    @cached_property
    def estimate(self) -> Array:
        """The estimates."""
        return self.report([part.posterior for part in self.parts])[0]

    @cached_property
    def mse(self) -> Array:
        """Their estimated mean squared errors."""
        transform = self.layout.observations.transform

        def reported(subset: Subset, part: SubsetAnalysis) -> Array:
            if transform is None:
                return part.mse
            fitted = part.posterior.mean + subset.offset
            return transform.mse(fitted, part.mse, self.estimate[subset.positions])

        return self.gather(self._kept[1], reported)

    @cached_property
    def gamma(self) -> Array:
        """The weight on each row's own z."""
        gamma = self.gather(np.nan, lambda _, part: part.posterior.gamma)
        gamma[self.layout.unshrunk_rows()] = 1
        return gamma

    @cached_property
    def prior_mean(self) -> Array:
        """m(x) with any offset, mapped back without a correction for bias."""
        return self._inverse(self._fitted_prior_mean())

    @property
    def prior_variance(self) -> Array:
        """Each row's A or, if the method has none, the normal model's."""

        def own(_: Subset, part: SubsetAnalysis) -> Array:
            if self.analysis.fitted.prior.variance is None:
                return part.normal_variance
            return np.full((1, 1), np.nan) if part.prior.variance is None else part.prior.variance

        return self.gather(np.nan, own)

    @property
    def residuals(self) -> Array:
        """z − m, on the scale that was fitted."""
        return self.layout.observations.z - self._fitted_prior_mean()

    def _fitted_prior_mean(self) -> Array:
        return self.gather(np.nan, lambda subset, part: _plus(part.prior.mean, subset.offset))

    def interval(self, alpha: float, kind: str) -> Array:
        """The (2, N) ends of the intervals."""
        check_probability("alpha", alpha)
        check_choice("interval", kind, KINDS)
        ends, (rows, rest) = np.full((2, len(self.layout.status)), np.nan), self.direct_rows
        ends[:, rows] = rest.errors.direct_interval(rest.z[0], rest.variance, alpha)
        for subset, part in zip(self.layout.subsets, self.parts, strict=True):
            ends[:, subset.positions] = _plus(part.interval(alpha, kind), subset.offset)
        ends = self.reported(ends)
        # A rule that is not linear, or a bias correction, can put an estimate outside its interval.
        np.minimum(ends[0], self.estimate, out=ends[0])
        np.maximum(ends[1], self.estimate, out=ends[1])
        return ends

    def report(self, posteriors: list[Posterior]) -> Array:
        """The (B, N) estimates that these posteriors, one for each subset, lead to."""
        subsets = zip(self.layout.subsets, self.parts, posteriors, strict=True)
        return self.layout.fill(self._kept[0], [self._corrected(*each) for each in subsets])

    def replicate(self, noise: Noise) -> Replicates:
        """Draw from the generator, refit, and repeat every later step."""
        if self.analysis.fit.sample.units.is_joint:
            return self._replicate_jointly(noise)
        refits, truths = zip(*self.analysis.replicate(self.parts, noise), strict=True)
        means, variances = zip(
            *map(self._truth, self.layout.subsets, self.parts, truths), strict=True
        )
        direct, noise_variance = self.unshrunk
        return Replicates(
            self.report(list(refits)),
            self.layout.fill(direct, list(means)),
            self.layout.fill(noise_variance, list(variances)),
        )

    def _replicate_jointly(self, noise: Noise) -> Replicates:
        """Rows that share effects have no posterior each to itself, so the truth is drawn."""
        fit, samples = self.analysis.fit, [part.posterior.sample for part in self.parts]
        rows, draws = [part.rows for part in self.parts], list(map(noise.on, samples))
        effects, truths = self.analysis.normal.draw_effects(rows, draws), []
        z = fit.sample.errors.simulate(effects[0], 0.0, fit.sample.variance, draws[0])
        for subset, sample, effect, own in zip(
            self.layout.subsets, samples, effects, draws, strict=True
        ):
            truth = sample.errors.truth(effect, z if sample.observed else sample.z, own)
            truths.append(self.reported(truth + subset.offset))
        refit, (direct, variance) = fit.resample(z), self.unshrunk
        return Replicates(
            self.report([refit.at(each) for each in rows]),
            self.layout.fill(direct, truths),
            self.layout.fill(variance, [np.zeros((1, 1))] * len(rows)),
        )

    def against(self, truth: Array) -> Array:
        """The estimates that would be published, were these (R, N) values the truth."""
        return self.estimate[None]

    def bootstrap_mse(self, replication: Replication) -> tuple[Array, int]:
        """Each row's MSE by parametric bootstrap, and the count of failed refits."""
        known = ~np.isnan(self.estimate)
        task = partial(self._squared_error, slice(None) if known.all() else np.flatnonzero(known))
        mse = np.full(len(known), np.nan)
        mse[known], failed = replication.average(
            task, self.analysis.fit.sample, len(known), "bootstrap"
        )
        return mse, failed

    def risk(self, replication: Replication) -> Risk:
        """The average squared error of the shrunk rows."""
        return RiskProbe.of(self.analysis.fit, replication).risk()

    @cached_property
    def usual_risk(self) -> Risk:
        """The same, with the default replicates."""
        return self.risk(Replication(self.analysis.risk_reps))

    def _squared_error(self, rows: slice | Indices, noise: Noise) -> Array:
        return self.replicate(noise).squared_error()[:, rows]

    def _corrected(self, subset: Subset, part: SubsetAnalysis, posterior: Posterior) -> Array:
        transform = self.layout.observations.transform
        if transform is None:
            return _plus(posterior.mean, subset.offset)
        variance = part.steady_mse if transform.corrects_with_mse else part.true_posterior.variance
        return self._moments(transform, subset, posterior, variance)[0]

    def _truth(
        self, subset: Subset, part: SubsetAnalysis, truth: BayesPosterior
    ) -> tuple[Array, Array]:
        transform = self.layout.observations.transform
        variance = np.maximum(truth.variance + part.correction, 0)
        if transform is None:
            return _plus(truth.mean, subset.offset), variance
        return self._moments(transform, subset, truth, variance)

    def _moments(
        self, transform: Transform, subset: Subset, posterior: Posterior, variance: Array
    ) -> tuple[Array, Array]:
        """The posterior's mean and variance on the scale that is reported."""
        distributions = posterior.distributions(lambda: variance)
        largest = float(self.analysis.fit.sample.z.max())
        return transform.moments(transform.tame(distributions, variance, largest), subset.offset)

    def reported(self, values: Array) -> Array:
        """Values on the fitted scale, offsets included, mapped back and held in range."""
        return np.clip(self._inverse(values), *self.layout.observations.bounds)

    def reported_variance(self, direct: Array, variance: Array) -> Array:
        """Sampling variances on the fitted scale, mapped back at these direct estimates."""
        transform = self.layout.observations.transform
        return variance if transform is None else transform.variance(direct, variance)

    def _inverse(self, values: Array) -> Array:
        transform = self.layout.observations.transform
        return values if transform is None else transform.inverse(values)


def _plus(values: Array, offset: Array) -> Array:
    return values + offset if offset.any() else values

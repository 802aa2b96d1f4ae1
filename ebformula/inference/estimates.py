"""The estimates of every input row, on the scale that is reported."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ebformula.errors import check_choice, check_probability
from ebformula.inference.analysis import Analysis, Part
from ebformula.inference.intervals import KINDS, normal_quantile
from ebformula.inference.replicates import Noise, Plan
from ebformula.inference.risk import Risk, Trial
from ebformula.layout import Block, Layout
from ebformula.numerics.arrays import Array, Indices
from ebformula.numerics.laws import Law
from ebformula.posterior import MixturePosterior, Posterior, PriorPosterior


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
    def parts(self) -> list[Part]:
        """The estimates of each block of the layout."""
        return [self.analysis.part(block.sample) for block in self.layout.blocks]

    @cached_property
    def unshrunk(self) -> tuple[Array, Array]:
        """The estimates and MSE of rows that keep their direct estimates."""
        observed = self.layout.observations
        known = np.where(np.isnan(observed.z), np.nan, 1)
        return observed.direct * known, observed.se**2 * known

    def gather(self, default: Array | float, value: Callable[[Block, Part], Array]) -> Array:
        """One value for each row, from each block's."""
        values = [value(*pair) for pair in zip(self.layout.blocks, self.parts, strict=True)]
        return self.layout.fill(default, values)[0]

    @cached_property
    def estimate(self) -> Array:
        """The estimates."""
        return self.report([part.posterior for part in self.parts])[0]

    @cached_property
    def mse(self) -> Array:
        """Their estimated mean squared errors."""
        transform = self.layout.observations.transform

        def reported(block: Block, part: Part) -> Array:
            if transform is None:
                return part.mse
            fitted = part.posterior.mean + block.offset
            return transform.mse(fitted, part.mse, self.estimate[block.positions])

        return self.gather(self.unshrunk[1], reported)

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
        """Each row's A, where it has one."""

        def own(_: Block, part: Part) -> Array:
            spread = part.posterior.prior_variance
            return np.full((1, 1), np.nan) if spread is None else spread

        return self.gather(np.nan, own)

    @property
    def residuals(self) -> Array:
        """z − m, on the scale that was fitted."""
        return self.layout.observations.z - self._fitted_prior_mean()

    def _fitted_prior_mean(self) -> Array:
        return self.gather(
            np.nan, lambda block, part: _plus(part.posterior.prior_mean, block.offset)
        )

    def interval(self, alpha: float, kind: str) -> Array:
        """The (2, N) ends of the intervals."""
        check_probability("alpha", alpha)
        check_choice("interval", kind, KINDS)
        observed = self.layout.observations
        ends, rest = np.full((2, len(observed.z)), np.nan), self.layout.unshrunk_rows()
        half = normal_quantile(alpha) * np.sqrt(observed.variance[rest])
        ends[:, rest] = observed.z[rest] - half, observed.z[rest] + half
        for block, part in zip(self.layout.blocks, self.parts, strict=True):
            ends[:, block.positions] = _plus(part.interval(alpha, kind), block.offset)
        ends = self._inverse(ends)
        # A rule that is not linear, or a bias correction, can put an estimate outside its interval.
        np.minimum(ends[0], self.estimate, out=ends[0])
        np.maximum(ends[1], self.estimate, out=ends[1])
        return ends

    def report(self, posteriors: list[Posterior]) -> Array:
        """The (B, N) estimates that these posteriors, one for each block, lead to."""
        blocks = zip(self.layout.blocks, self.parts, posteriors, strict=True)
        return self.layout.fill(self.unshrunk[0], [self._corrected(*each) for each in blocks])

    def replicate(self, noise: Noise) -> Replicates:
        """Draw from the reference, refit, and repeat every later step."""
        refits, truths = zip(*self.analysis.replicate(self.parts, noise), strict=True)
        means, variances = zip(
            *map(self._truth, self.layout.blocks, self.parts, truths), strict=True
        )
        direct, noise_variance = self.unshrunk
        return Replicates(
            self.report(list(refits)),
            self.layout.fill(direct, list(means)),
            self.layout.fill(noise_variance, list(variances)),
        )

    def bootstrap_mse(self, plan: Plan) -> tuple[Array, int]:
        """Each row's MSE by parametric bootstrap, and the count of failed refits."""
        known = ~np.isnan(self.estimate)
        task = partial(self._squared_error, slice(None) if known.all() else np.flatnonzero(known))
        mse = np.full(len(known), np.nan)
        mse[known], failed = plan.average(task, self.analysis.fit.sample, len(known), "bootstrap")
        return mse, failed

    def risk(self, plan: Plan) -> Risk:
        """The average squared error of the shrunk rows."""
        return Trial.of(self.analysis.fit, plan).risk()

    def _squared_error(self, rows: slice | Indices, noise: Noise) -> Array:
        return self.replicate(noise).squared_error()[:, rows]

    def _corrected(self, block: Block, part: Part, posterior: Posterior) -> Array:
        transform = self.layout.observations.transform
        if transform is None:
            return _plus(posterior.mean, block.offset)
        if isinstance(posterior, MixturePosterior):
            return transform.moments(posterior.law(), block.offset)[0]
        finite_mse = transform.corrects_with_mse and np.isfinite(part.mse).all()
        variance = part.mse if finite_mse else part.reference.variance
        return transform.moments(Law.normal(posterior.mean, variance), block.offset)[0]

    def _truth(self, block: Block, part: Part, truth: PriorPosterior) -> tuple[Array, Array]:
        transform = self.layout.observations.transform
        variance = np.maximum(truth.variance + part.correction, 0)
        if transform is None:
            return _plus(truth.mean, block.offset), variance
        law = (
            truth.law() if isinstance(truth, MixturePosterior) else Law.normal(truth.mean, variance)
        )
        return transform.moments(law, block.offset)

    def _inverse(self, values: Array) -> Array:
        transform = self.layout.observations.transform
        return values if transform is None else transform.inverse(values)


def _plus(values: Array, offset: Array) -> Array:
    return values + offset if offset.any() else values

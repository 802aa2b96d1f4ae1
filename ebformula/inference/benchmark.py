"""Regions: adjusting estimates to agree with known figures, and adding estimates up."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from ebformula.errors import InputError
from ebformula.inference.analysis import SubsetAnalysis
from ebformula.inference.estimates import Estimates, Replicates
from ebformula.inference.joint import all_draws, enough_draws
from ebformula.inference.replicates import Noise, Replication
from ebformula.inference.risk import Risk, RiskProbe
from ebformula.numerics.arrays import Array, Indices, Matrix
from ebformula.posteriors.base import Posterior
from ebformula.protocol import Fit

METHODS = ("difference", "ratio", "mse")
_LEAST_DRAWS = 100


@dataclass(frozen=True, eq=False)
class Regions:
    """A weighted mean or sum within each of G groups of rows."""

    codes: Indices  # (N,)
    shares: Matrix  # (G, N), sparse: a row of weight zero cannot pass on its NaN

    @classmethod
    def of(cls, codes: Indices, weights: Array, total: bool) -> "Regions":
        """Normalise the weights within each group, unless the `total` is wanted."""
        if not total:
            weights = weights / np.bincount(codes, weights)[codes]
        shares = sparse.csc_array((weights, codes, np.arange(len(codes) + 1)), copy=True)
        shares.eliminate_zeros()
        return cls(codes, shares)

    def add(self, values: Array) -> Array:
        """(..., N) → (..., G)."""
        return (self.shares @ values.T).T

    def mse(self, estimates: Estimates, replication: Replication) -> Array:
        """Each region's MSE by bootstrap, which counts the errors that its areas share.

        With shared terms, where refits are slow, it is taken over joint posterior draws instead.
        """
        if estimates.analysis.fit.sample.units.is_joint:
            count, total = enough_draws(estimates, replication.reps), np.zeros(1)
            for truth in all_draws(estimates, count, replication.seed):
                total = total + (self.add(estimates.against(truth) - truth) ** 2).sum(axis=0)
            return total / count
        sample, task = estimates.analysis.fit.sample, partial(self._squared_error, estimates)
        return replication.average(task, sample, len(self.codes), "aggregate")[0]

    def _squared_error(self, estimates: Estimates, noise: Noise) -> Array:
        draws = estimates.replicate(noise)
        independent = (self.shares.power(2) @ draws.variance.T).T
        return self.add(draws.estimate - draws.truth) ** 2 + independent


@dataclass(frozen=True, eq=False)
class Benchmarked(Estimates):
    """Estimates adjusted so that each region meets its target. Exact rows do not move."""

    source: Estimates
    regions: Regions
    targets: Array  # (G,)
    method: str
    exact: bool  # whether the targets are the truth

    def __post_init__(self) -> None:
        estimate = self.source.estimate
        shape = self._shape(estimate)
        size = self.regions.add(np.abs(shape))
        if not np.all((size > 0) & (size < np.inf)):
            raise InputError(
                f"A region cannot be adjusted by {self.method}: its estimates are all exact or "
                "zero, or an MSE is infinite."
            )
        total = self.regions.add(shape)
        remaining = self.targets - self.regions.add(estimate) + total
        if self.method == "ratio" and np.any((np.abs(total) < size / 2) | (remaining * total < 0)):
            raise InputError(
                'method="ratio" needs estimates and targets of one sign, or it would stretch them '
                'wildly or reverse them. Use "difference" or "mse".'
            )

    @property
    def adjustment(self) -> str:
        """The method, and what becomes of the MSE."""
        if self.exact:
            return f"by {self.method}, to exact figures; the MSE allows for what they fix"
        return f"by {self.method}; the MSE includes the squared adjustment"

    @property
    def unadjusted(self) -> Estimates:
        """The source's."""
        return self.source.unadjusted

    @property
    def anchor(self) -> Estimates:
        """These, if the targets are exact, or else the source's."""
        return self if self.exact else self.source.anchor

    @cached_property
    def parts(self) -> list[SubsetAnalysis]:
        """Those of the source, with what they have already computed."""
        return self.source.parts

    @cached_property
    def estimate(self) -> Array:
        """The adjusted estimates."""
        return self._meet(self.source.estimate, self.targets)

    @cached_property
    def mse(self) -> Array:
        """The source's MSE plus the squared adjustment (You, Rao and Dick 2004).

        Exact targets instead take away each row's share of its region's error.
        """
        if self.exact:
            return self.source.mse * self._errors[0]
        return self.anchor.mse + (self.estimate - self.anchor.estimate) ** 2

    @cached_property
    def _errors(self) -> tuple[Array, Array]:
        """Over joint draws, each row's MSE after over that before, and each region's before."""
        count, sums = enough_draws(self, _LEAST_DRAWS), []
        for truth in all_draws(self, count, seed=0):
            before = self.source.against(truth)
            errors = before - truth, self._meet_truth(before, truth) - truth
            sums.append([(x**2).sum(axis=0) for x in (*errors, self.regions.add(errors[0]))])
        before, after, of_regions = (
            np.sum(each, axis=0) / count for each in zip(*sums, strict=True)
        )
        return np.divide(after, before, out=np.ones(len(after)), where=before > 0), of_regions

    @property
    def surprise(self) -> Array:
        """How far each region is from its target, in the model's own standard errors."""
        gaps = self.targets - self.regions.add(self.source.estimate)
        return np.abs(gaps) / np.sqrt(np.maximum(self._errors[1], 1e-300))

    def interval(self, alpha: float, kind: str) -> Array:
        """Intervals that hold whether the model or the target is right, unless that is known."""
        if self.exact:
            ends = self.source.interval(alpha, kind)
            moved = self.estimate + np.sqrt(self._errors[0]) * (ends - self.source.estimate)
            # A true share may be just 0 or 1, so an end that was there stays, while any doubt does.
            held = np.isin(ends, self.layout.observations.bounds) & (self._errors[0] > 1e-12)
            ends = np.where(held, ends, moved)
        else:
            ends, shift = self.anchor.interval(alpha, kind), self.estimate - self.anchor.estimate
            ends = ends + np.stack([np.minimum(shift, 0), np.maximum(shift, 0)])
        return np.clip(ends, *self.layout.observations.bounds)

    def report(self, posteriors: list[Posterior]) -> Array:
        """The source's estimates, adjusted."""
        return self._meet(self.source.report(posteriors), self.targets)

    def replicate(self, noise: Noise) -> Replicates:
        """Benchmark each replicate, to a target as far from its truth as ours is from the model."""
        draws = self.source.replicate(noise)
        if self.exact:
            # The target follows the truth itself, which can then no longer be integrated out.
            own = noise.on(self.analysis.fit.sample).free(len(self.estimate))
            truth = draws.truth + np.sqrt(draws.variance) * own
            draws = Replicates(draws.estimate, truth, np.zeros((1, len(self.estimate))))
        return Replicates(
            self._meet_truth(draws.estimate, draws.truth), draws.truth, draws.variance
        )

    def against(self, truth: Array) -> Array:
        """The source's, benchmarked in the same way."""
        return self._meet_truth(self.source.against(truth), truth)

    def _meet_truth(self, estimate: Array, truth: Array) -> Array:
        gap = self.targets - self.regions.add(self.anchor.estimate)
        return self._meet(estimate, self.regions.add(truth) + gap)

    def risk(self, replication: Replication) -> Risk:
        """The risk with the adjustment repeated in each refit, and the targets taken as given."""
        return RiskProbe.of(self.analysis.fit, replication, self._adjustment).risk()

    def _adjustment(self, fit: Fit) -> Array:
        """How far benchmarking moves the fitted rows, on the scale that was fitted."""
        posteriors = [fit.at(part.rows) for part in self.parts]
        both = np.stack([self.report(posteriors), Estimates.report(self, posteriors)])
        both = both[..., self.layout.subsets[0].positions]
        if (transform := self.layout.observations.transform) is not None:
            both = transform.forward(np.clip(both, *transform.bounds))
        return both[0] - both[1]

    def _shape(self, estimate: Array) -> Array:
        """What each row's adjustment is proportional to."""
        movable = ~self.layout.observations.is_certain
        if self.method == "difference":
            return movable.astype(float)
        return movable * (estimate if self.method == "ratio" else self.source.mse)

    def _meet(self, estimate: Array, targets: Array) -> Array:
        shape = self._shape(estimate)
        size = (targets - self.regions.add(estimate)) / self.regions.add(shape)
        return estimate + size[..., self.regions.codes] * shape

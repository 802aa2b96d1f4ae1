"""A weighted average of several rules' estimates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ebformula.numerics.arrays import Array
from ebformula.posteriors.base import LinearPosterior, Posterior
from ebformula.sample import Sample


@dataclass(frozen=True, eq=False)
class AveragePosterior(Posterior):
    """A weighted average of estimates."""

    parts: Sequence[Posterior]
    weights: Array  # (B, K)

    @classmethod
    def of(cls, sample: Sample, parts: Sequence[Posterior], weights: Array) -> "AveragePosterior":
        """Average the estimates, the prior means and γ."""
        mean, prior_mean, gamma = (
            _mix(weights, [getattr(part, name) for part in parts])
            for name in ("mean", "prior_mean", "gamma")
        )
        return cls(sample, mean, prior_mean, gamma, parts, weights)

    @property
    def secant(self) -> Array:
        """γ, corrected as the parts' are."""
        return self.gamma + _mix(self.weights, [part.secant - part.gamma for part in self.parts])

    @property
    def linear(self) -> LinearPosterior | None:
        """The average of the linear candidates, if they hold most of the weight."""
        rules = [part.linear for part in self.parts]
        weights = self.weights[:, [rule is not None for rule in rules]]
        if weights.sum(axis=1).min() < 0.5:
            return None
        weights, linear = weights / weights.sum(axis=1, keepdims=True), list(filter(None, rules))
        # The tiny term gives a unit that no candidate shrinks a prior mean all the same.
        shrinkage = [1 - rule.gamma + 1e-12 for rule in linear]
        pulled = _mix(
            weights, [b * rule.prior_mean for b, rule in zip(shrinkage, linear, strict=True)]
        )
        gamma = _mix(weights, [rule.gamma for rule in linear])
        return LinearPosterior.of(self.sample, pulled / _mix(weights, shrinkage), gamma)


def _mix(weights: Array, values: Sequence[Array]) -> Array:
    terms = (weight[:, None] * value for weight, value in zip(weights.T, values, strict=True))
    return sum(terms, start=np.zeros((1, 1)))

"""Average models, with the weights that minimise an estimate of the error."""

from dataclasses import dataclass, replace

import numpy as np

from ebformula.learner.arrays import chunks
from ebformula.learner.covariates import CovariateViews
from ebformula.learner.linear import Member, Model
from ebformula.learner.weighted_sample import WeightedSample
from ebformula.numerics.arrays import Array
from ebformula.numerics.simplex import simplex_quadratic

# Members whose errors differ by less than about this many noise variances share the weight.
_EVENNESS = 12.0
_NEGLIGIBLE_WEIGHT = 1e-3


@dataclass(frozen=True)
class Stack:
    """A convex combination of models."""

    models: tuple[Model, ...]
    weights: Array

    def predict(self, x: CovariateViews) -> Array:
        return self.weights @ np.array([model.predict(x) for model in self.models])

    def refit(self, sample: WeightedSample) -> "Stack":
        return Stack(tuple(model.refit(sample) for model in self.models), self.weights)


@dataclass(frozen=True)
class Chain:
    """A model, plus a second one that is fitted to what the first leaves."""

    first: Model
    second: Model

    def predict(self, x: CovariateViews) -> Array:
        return self.first.predict(x) + self.second.predict(x)

    def refit(self, sample: WeightedSample) -> "Chain":
        first = self.first.refit(sample)
        return Chain(first, self.second.refit(remainder(first, sample)))


def remainder(model: Model, sample: WeightedSample) -> WeightedSample:
    """Subtract a model's predictions from the response."""
    fitted = [model.predict(sample.x.take(rows)) for rows in chunks(sample.n)]
    return replace(sample, y=sample.y - np.concatenate(fitted))


def combine(members: list[Member], sample: WeightedSample) -> Member:
    """Find the convex combination with the least Mallows criterion.

    The weights w minimise ‖y − Σ w held_out‖² / noise + 2 Σ w optimism + evenness ‖w‖².
    """
    held_out = np.array([member.held_out for member in members])
    optimism = np.array([member.optimism for member in members])
    errors = (held_out - sample.y) * sample.root
    gram = errors @ errors.T
    gram /= sample.noise(np.min(gram.diagonal() * (1 + optimism / (2 * sample.n)) ** 2))
    # The weights sum to 1, so a linear penalty is a quadratic form, and a constant, which keeps
    # that form positive definite, changes nothing.
    gram += optimism + optimism[:, None] + optimism @ optimism + sample.n
    gram += _EVENNESS * np.eye(len(members))
    weights = simplex_quadratic(gram / gram.diagonal().min(), np.zeros(len(members)))
    chosen = np.flatnonzero(weights > _NEGLIGIBLE_WEIGHT)
    weights = weights[chosen] / weights[chosen].sum()
    stack = Stack(tuple(members[i].model for i in chosen), weights)
    return Member(stack, weights @ held_out[chosen], float(weights @ optimism[chosen]))

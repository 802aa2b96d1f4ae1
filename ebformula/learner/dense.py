"""Fit the stack to a dense matrix in any units, of any length."""

from dataclasses import dataclass

import numpy as np

from ebformula.learner.arrays import chunks
from ebformula.learner.boosting import fit_remainder
from ebformula.learner.covariates import Encoder, fit_encoder
from ebformula.learner.linear import Model
from ebformula.learner.members import fit_stack
from ebformula.learner.scaling import Scaling, canonical_shuffle, oriented_scaling_of, varies
from ebformula.learner.stack import Chain, remainder
from ebformula.learner.weighted_sample import WeightedSample, excess_variance, precision_weights
from ebformula.numerics.arrays import Array, Indices

_LEAST_ROWS = 5
_SEARCH_ROWS = 2_000, 20_000
_SEARCH_CELLS = 4_000_000
_OVERSHOOT = 0.5  # How far predictions may leave the range of y, in widths of that range.


@dataclass(frozen=True)
class Constant:
    """The prediction when there is nothing to learn from the covariates."""

    value: float

    def predict(self, X: Array) -> Array:
        """Repeat the value for each row."""
        return np.full(X.shape[0], self.value)


@dataclass(frozen=True)
class DenseFit:
    """A model, with the steps that lead to it from the raw covariates."""

    columns: Indices
    scaling: Scaling
    encoder: Encoder
    model: Model
    bounds: tuple[float, float]

    def predict(self, X: Array) -> Array:
        """Predict the standardised response."""
        scaled = (self.scaling.remove(X[rows, self.columns]) for rows in chunks(len(X)))
        values = [self.model.predict(self.encoder.encode(chunk)) for chunk in scaled]
        return np.clip(np.concatenate(values), *self.bounds)


def fit_dense(X: Array, y: Array, variance: Array, seed: int | None) -> DenseFit | Constant:
    """Fit to a standardised response."""
    rng, columns = np.random.default_rng(seed), varies(X)
    if len(y) < _LEAST_ROWS or len(columns) == 0:
        weights = precision_weights(excess_variance(y - y.mean(), variance), variance)
        return Constant(float(np.average(y, weights=weights)))
    scaling = oriented_scaling_of(X[:, columns], y)
    X = scaling.remove(X[:, columns])
    order = canonical_shuffle(X, y, variance, rng)
    X = X[order]
    encoder = fit_encoder(X)
    sample = WeightedSample(encoder.encode(X), y[order], variance[order], np.ones(len(y)))
    margin = _OVERSHOOT * np.ptp(y)
    bounds = y.min() - margin, y.max() + margin
    return DenseFit(columns, scaling, encoder, _fit_model(sample, encoder), bounds)


def _fit_model(sample: WeightedSample, encoder: Encoder) -> Model:
    """Choose the structure on a bounded number of rows, and fit its coefficients on all.

    Structure that only the full sample can reveal is left to boosted trees.
    """
    limit = int(np.clip(_SEARCH_CELLS // len(encoder.levels), *_SEARCH_ROWS))
    stack = fit_stack(sample.take(slice(limit)), encoder)
    if sample.n <= limit:
        return stack.model
    sample = sample.reweighted(sample.y[:limit] - stack.held_out)
    model = stack.model.refit(sample)
    trees = fit_remainder(remainder(model, sample))
    return model if trees is None else Chain(model, trees)

"""Fit the stack to a dense matrix in any units, of any length."""

from dataclasses import dataclass

import numpy as np

from .arrays import Array, Indices, chunks
from .covariates import Encoder, fit_encoder
from .linear import Model
from .sample import Sample, excess_variance, precision_weights
from .stack import fit_stack
from .units import Units, canonical_shuffle, oriented_units_of, varies

_LEAST_ROWS = 5
_SEARCH_ROWS = 20_000
_SEARCH_CELLS = 4_000_000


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
    units: Units
    encoder: Encoder
    model: Model

    def predict(self, X: Array) -> Array:
        """Predict the standardised response."""
        blocks = (self.units.remove(X[rows, self.columns]) for rows in chunks(len(X)))
        return np.concatenate([self.model.predict(self.encoder.encode(block)) for block in blocks])


def fit_dense(X: Array, y: Array, variance: Array, seed: int | None) -> DenseFit | Constant:
    """Fit to a standardised response.

    The models' structure is chosen on a bounded number of rows, and their coefficients on all.
    """
    columns = varies(X)
    if len(y) < _LEAST_ROWS or len(columns) == 0:
        weights = precision_weights(excess_variance(y - y.mean(), variance), variance)
        return Constant(float(np.average(y, weights=weights)))
    units = oriented_units_of(X[:, columns], y)
    X = units.remove(X[:, columns])
    order = canonical_shuffle(X, y, variance, np.random.default_rng(seed))
    X = X[order]
    encoder = fit_encoder(X)
    sample = Sample(encoder.encode(X), y[order], variance[order], np.ones(len(y)))
    limit = int(np.clip(_SEARCH_CELLS // len(columns), 2000, _SEARCH_ROWS))
    stack = fit_stack(sample.take(slice(limit)), encoder)
    model = stack.model
    if sample.n > limit:
        model = model.refit(sample.reweighted(sample.y[:limit] - stack.held_out))
    return DenseFit(columns, units, encoder, model)

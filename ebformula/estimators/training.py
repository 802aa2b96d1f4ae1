"""Fitting a scikit-learn regressor to the units of some folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ebformula.errors import InputError
from ebformula.estimators.composites import seeded_copy, weight_route
from ebformula.estimators.fay_herriot import FayHerriot
from ebformula.numerics.arrays import Array, Indices, Matrix, column_ranges
from ebformula.sample import Sample, Units

_DENSE_CELLS = 50_000_000


@dataclass(frozen=True, eq=False)
class Predictor:
    """A trained learner, or a constant where no covariate varies."""

    columns: Indices
    learner: Any
    constant: float = 0.0
    dense: bool = False  # whether a sparse X is written out for the learner

    def __call__(self, X: Matrix) -> Array:
        """The prior means of these rows."""
        if self.learner is None:
            return np.full(X.shape[0], self.constant)
        X = X[:, self.columns].toarray() if self.dense else X[:, self.columns]
        from sklearn import config_context

        # There is no metadata to route, and a learner that cannot route would refuse to predict.
        with config_context(enable_metadata_routing=False):
            predictions = np.asarray(self.learner.predict(X), dtype=float).ravel()
        if len(predictions) != X.shape[0] or not np.isfinite(predictions).all():
            raise InputError("The learner must predict one finite number for each unit.")
        return predictions


def varying_columns(X: Matrix) -> Indices:
    """The columns that a learner can use. It fits an intercept of its own."""
    return np.flatnonzero(column_ranges(X))


def train(learner: Any, sample: Sample, columns: Indices, weighted: bool, seed: int) -> Predictor:
    """Fit a copy of the learner, or the default one, to a sample with B = 1."""
    z = sample.z[0]
    if not len(columns):
        mean = np.average(z, weights=_precision_weights(sample) if weighted else None)
        return Predictor(columns, None, float(mean) if sample.X.shape[1] else 0.0)
    X = sample.X[:, columns]
    if learner is None:
        from ebformula.learner import StackedRegressor

        variance = sample.variance if weighted else np.full(sample.n, sample.variance.mean())
        return Predictor(columns, StackedRegressor(random_state=seed).fit(X, z, variance))
    from sklearn import config_context

    learner = seeded_copy(learner, seed)
    keyword, routed = weight_route(learner) if weighted else (None, False)
    # Many learners refuse sparse input, so they get it only when it is too large to write out.
    dense = not isinstance(X, np.ndarray) and X.shape[0] * X.shape[1] <= _DENSE_CELLS
    weights = {keyword: _precision_weights(sample)} if keyword else {}
    try:
        with config_context(enable_metadata_routing=routed):
            learner.fit(X.toarray() if dense else X, z, **weights)
    except (TypeError, ValueError) as error:
        advice = " If the weights are the cause, pass weighted=False." if keyword else ""
        raise InputError(
            f"The learner {type(learner).__name__} could not be fitted: {error}{advice}"
        ) from error
    return Predictor(columns, learner, dense=dense)


def _precision_weights(sample: Sample) -> Array:
    """1/(A + σ²) with mean one, so that they are free of units; A is from a linear pilot fit."""
    if sample.n < 2 or np.ptp(sample.variance) == 0:
        return np.ones(sample.n)
    if sample.X.shape[1] > sample.n / 2:
        sample = Sample(sample.z, Units(sample.variance, np.ones((sample.n, 1))))
    weights = 1 / (FayHerriot().fit_constant(sample).A + sample.variance)
    return weights / weights.mean()

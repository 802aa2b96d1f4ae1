"""Fitting a scikit-learn regressor to the units of some folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ebformula.errors import InputError
from ebformula.estimators.fay_herriot import FayHerriot
from ebformula.estimators.folds import lacks_seed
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
    from sklearn.base import clone

    learner = clone(learner, safe=False)
    settings = learner.get_params() if hasattr(learner, "get_params") else {}
    for name, value in settings.items():
        if name.endswith("random_state") and value is None:
            learner.set_params(**{name: seed})
        elif lacks_seed(value):
            value.random_state = seed
    keyword = _weight_keyword(learner) if weighted else None
    # Many learners refuse sparse input, so they get it only when it is too large to write out.
    dense = not isinstance(X, np.ndarray) and X.shape[0] * X.shape[1] <= _DENSE_CELLS
    weights = {keyword: _precision_weights(sample)} if keyword else {}
    try:
        learner.fit(X.toarray() if dense else X, z, **weights)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The learner {type(learner).__name__} could not be fitted: {error}"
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


def _weight_keyword(learner: Any) -> str | None:
    """The keyword under which `fit` takes weights, through any pipelines and searches."""
    from sklearn.utils.validation import has_fit_parameter

    if has_fit_parameter(learner, "sample_weight"):
        return "sample_weight"
    if hasattr(learner, "steps"):
        name, last = learner.steps[-1]
        inner = _weight_keyword(last)
        return inner and f"{name}__{inner}"
    searches = hasattr(learner, "refit") and hasattr(learner, "estimator")
    wrapped = learner.estimator if searches else getattr(learner, "regressor", None)
    # A search may swap in other regressors, and one that refused the weights would just lose.
    grids = getattr(learner, "param_grid", None) or getattr(learner, "param_distributions", [])
    options = [
        x for grid in np.atleast_1d(grids) for x in grid.values() if isinstance(x, list | tuple)
    ]
    rivals = [rival for values in options for rival in values if hasattr(rival, "predict")]
    return (
        _weight_keyword(wrapped)
        if wrapped is not None and all(map(_weight_keyword, rivals))
        else None
    )

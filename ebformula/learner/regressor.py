"""The scikit-learn interface to the learner."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y

from ebformula.learner.dense import Constant, DenseFit, fit_dense
from ebformula.learner.scaling import Scaling, rounded, scaling_of, varies
from ebformula.learner.sparse import SparseFit, fit_sparse
from ebformula.numerics.arrays import Array
from ebformula.numerics.threads import single_threaded


class StackedRegressor(RegressorMixin, BaseEstimator):
    """Estimate m in y = m(x) + N(0, A) + N(0, variance), with nothing to tune.

    The estimate is a convex average of the mean, ridge regression, a Gaussian process, sparse
    Bayesian models built from splines, rules and single indices, and in large samples boosted
    trees. Rows are weighted by 1 / (A + variance), with A estimated, and members by held-out error.
    Predictions do not depend on the units of y or of any column, or on the order of the rows.

    Parameters
    ----------
    random_state : int or None, default 0
        Seeds the inner splits and subsamples.

    Examples
    --------
    >>> X = np.linspace(0, 1, 50)[:, None]
    >>> StackedRegressor().fit(X, 1 + 2 * X[:, 0]).predict([[0.25]]).round(2)
    array([1.5])
    """

    def __init__(self, random_state: int | None = 0) -> None:
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike, variance: ArrayLike | None = None) -> "StackedRegressor":
        """Fit the regression function.

        Parameters
        ----------
        X : array or sparse matrix of shape (n, p)
            Covariates, with factors as 0/1 dummies and no intercept.
        y : array of shape (n,)
            Measurements.
        variance : float or array of shape (n,), optional
            Their known sampling variances. By default, the rows count equally.
        """
        X, y = check_X_y(X, y, accept_sparse="csr", dtype=np.float64, y_numeric=True)
        response = np.asarray(y, dtype=float)
        known = _checked_variance(variance, len(response))
        self.n_features_in_ = X.shape[1]
        self.model_: SparseFit | DenseFit | Constant
        if len(varies(response[:, None])) == 0:
            self.scaling_, self.model_ = Scaling(np.median(response), np.ones(())), Constant(0.0)
            return self
        self.scaling_ = scaling_of(response)
        response = self.scaling_.remove(response)
        known = rounded(known / self.scaling_.scale / self.scaling_.scale)
        with single_threaded():
            if issparse(X):
                self.model_ = fit_sparse(csr_array(X), response, known, self.random_state)
            else:
                self.model_ = fit_dense(X, response, known, self.random_state)
        return self

    def predict(self, X: Any) -> Array:
        """Evaluate the regression function at the rows of an array or a sparse matrix."""
        check_is_fitted(self)
        X = check_array(X, accept_sparse="csr", dtype=np.float64)
        if X.shape[1] != self.n_features_in_:
            raise ValueError(f"X must have {self.n_features_in_} columns; got {X.shape[1]}.")
        if isinstance(self.model_, SparseFit):
            X = csr_array(X)
        elif issparse(X) and isinstance(self.model_, DenseFit):
            X = X.toarray()
        with single_threaded():
            return self.scaling_.restore(self.model_.predict(X))


def _checked_variance(variance: ArrayLike | None, n: int) -> Array:
    values = np.asarray(0.0 if variance is None else variance, dtype=float)
    if values.shape not in {(), (n,)}:
        raise ValueError(f"variance must be a number or have shape ({n},); got {values.shape}.")
    invalid = values[~(np.isfinite(values) & (values >= 0))]
    if invalid.size:
        raise ValueError(f"variance must be finite and not negative; got {invalid[0]}.")
    return np.broadcast_to(values, n)

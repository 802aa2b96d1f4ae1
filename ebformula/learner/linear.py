"""Penalised linear models in the basis of some terms, with exact leave-one-out predictions."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ebformula.learner.arrays import TINY, chunks
from ebformula.learner.covariates import CovariateViews
from ebformula.learner.terms import Term
from ebformula.learner.weighted_sample import WeightedSample
from ebformula.numerics.arrays import Array

# The optimism of one tuned parameter. A smooth fit would cost 1; simulations favour more, because
# these parameters are the best of several local optima.
TUNING_CHARGE = 2.5
_SIGNAL_TO_NOISE = np.logspace(-3.5, 6, 39)


class Model(Protocol):
    """A fitted regression function."""

    def predict(self, x: CovariateViews) -> Array:
        """Evaluate the function."""

    def refit(self, sample: WeightedSample) -> "Model":
        """Fit to more data, keeping the choices already made."""


@dataclass(frozen=True)
class Member:
    """A model that is offered to the stack.

    Attributes
    ----------
    held_out : ndarray of shape (n,)
        Each row's prediction from coefficients fitted without it.
    optimism : float
        The degrees of freedom spent on choices that saw every row, which `held_out` hides.
    """

    model: Model
    held_out: Array
    optimism: float


@dataclass(frozen=True)
class LinearModel:
    """An intercept plus terms; `prior` is each coefficient's variance over the noise."""

    terms: tuple[Term, ...]
    prior: Array
    coefficients: Array
    intercept: float

    def predict(self, x: CovariateViews) -> Array:
        return self.intercept + self.coefficients @ self._basis(x)

    def refit(self, sample: WeightedSample) -> "LinearModel":
        size = len(self.prior) + 1
        gram, moment = np.zeros((size, size)), np.zeros(size)
        scale = np.sqrt(self.prior)
        for rows in chunks(sample.n):
            root = sample.root[rows]
            basis = np.vstack([root, scale[:, None] * self._basis(sample.x.take(rows)) * root])
            gram += basis @ basis.T
            moment += basis @ (sample.y[rows] * root)
        penalty = np.diag(np.r_[0.0, np.ones(size - 1)])
        solution = np.linalg.solve(gram + penalty, moment)
        return replace(self, coefficients=scale * solution[1:], intercept=float(solution[0]))

    def _basis(self, x: CovariateViews) -> Array:
        return np.vstack([x.linear[:0], *(term.basis(x) for term in self.terms)])


def prior_grid(gram_trace: float, n: int) -> Array:
    """List the prior variances to try for a basis, from negligible to almost unpenalised."""
    return _SIGNAL_TO_NOISE * n / max(gram_trace, TINY * n)


def leave_one_out(sample: WeightedSample, residuals: Array, leverage: Array) -> Array:
    """Turn whitened residuals, and leverages without the intercept's, into held-out predictions."""
    remaining = np.maximum(1 - leverage - sample.weights / sample.n, 1e-9)
    return sample.y - residuals / sample.root / remaining


def fit_mean(sample: WeightedSample) -> Member:
    """Fit a constant."""
    model = LinearModel((), np.empty(0), np.empty(0), float(sample.mean(sample.y)))
    return Member(model, leave_one_out(sample, sample.target, np.zeros(sample.n)), 0.0)


def fit_ridge(sample: WeightedSample, term: Term, tuned: float = 0.5) -> Member:
    """Fit one term, with the prior variance that maximises the marginal likelihood.

    `tuned` counts the parameters chosen from the data, that variance included.
    """
    raw = term.basis(sample.x)
    basis, y = sample.whiten(raw), sample.target
    values, scores = _principal_components(basis)
    moment = scores @ y
    grid = prior_grid(values.sum(), sample.n)[:, None]
    squares = y @ y - (grid * moment**2 / (1 + grid * values)).sum(axis=1)
    evidence = sample.log_likelihood(squares) - 0.5 * np.log1p(grid * values).sum(axis=1)
    prior = grid[np.argmax(evidence), 0]
    gain = prior / (1 + prior * values)
    residuals = y - (gain * moment) @ scores
    coefficients = prior * (basis @ residuals)
    intercept = float(sample.mean(sample.y - coefficients @ raw))
    model = LinearModel((term,), np.full(len(basis), prior), coefficients, intercept)
    return Member(model, leave_one_out(sample, residuals, gain @ scores**2), TUNING_CHARGE * tuned)


def _principal_components(basis: Array) -> tuple[Array, Array]:
    """Rotate a basis to orthogonal rows, through the smaller of its two Gram matrices."""
    if len(basis) <= basis.shape[1]:
        values, vectors = np.linalg.eigh(basis @ basis.T)
        return np.maximum(values, 0), vectors.T @ basis
    values, vectors = np.linalg.eigh(basis.T @ basis)
    values = np.maximum(values, 0)
    return values, (vectors * np.sqrt(values)).T

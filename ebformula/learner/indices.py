"""Propose curves in a linear combination of the columns, as in projection pursuit."""

from dataclasses import dataclass

import numpy as np

from ebformula.learner.arrays import TINY
from ebformula.learner.covariates import CovariateViews
from ebformula.learner.term_posterior import Candidate, TermPosterior
from ebformula.learner.terms import ROUGH, curves
from ebformula.learner.weighted_sample import WeightedSample
from ebformula.numerics.arrays import Array

_SEARCH_LENGTH = 0.15
_LENGTHS = (0.35, 0.15, 0.04, ROUGH)
_STEPS = 8
_PENALTY = 0.3
_INDEX_COST = 2.0  # Minus the log prior probability of an index, before its direction.


@dataclass(frozen=True, eq=False)
class Index:
    """A smooth function of `direction @ x`, which spans `low` to `high` in the training data."""

    columns: list[int]
    direction: Array
    low: float
    high: float
    length: float

    @property
    def support(self) -> frozenset[int]:
        return frozenset()

    def basis(self, x: CovariateViews) -> Array:
        index = self.direction @ x.linear[self.columns]
        return curves((index - self.low) / (self.high - self.low), self.length)


@dataclass(frozen=True)
class _Direction:
    """A unit vector, with the squared error, prior cost and degrees of freedom of its fit."""

    vector: Array
    squares: float
    cost: float
    tuned: float


class IndexProposer:
    """Propose new directions, and better ones for the indices in the model."""

    def __init__(self, sample: WeightedSample, columns: list[int]) -> None:
        self._sample, self._columns = sample, columns
        self._x = sample.x.linear[columns]
        gram = (self._x * sample.weights) @ self._x.T / sample.n
        values, vectors = np.linalg.eigh(gram)
        self._sphering = vectors / np.sqrt(np.maximum(values, 0) + 0.05)

    def propose(self, posterior: TermPosterior) -> list[Candidate]:
        """List the indices worth scoring."""
        if len(self._columns) < 2:
            return []
        fresh = [self._pursue(v, posterior.residuals) for v in self._starts(posterior.residuals)]
        directions = [min(fresh, key=lambda direction: direction.squares)]
        directions += [
            self._pursue(c.term.direction, posterior.partial_residuals(c))
            for c in posterior.active
            if isinstance(c.term, Index)
        ]
        return [c for direction in directions for c in self._candidates(direction)]

    def _candidates(self, direction: _Direction) -> list[Candidate]:
        index = direction.vector @ self._x
        terms = [
            Index(self._columns, direction.vector, index.min(), index.max() + 1e-9, length)
            for length in _LENGTHS
        ]
        return [Candidate.of(term, self._sample, direction.cost, direction.tuned) for term in terms]

    def _starts(self, residuals: Array) -> list[Array]:
        """Find the directions of most slope, of most curvature, and of most cubic trend."""
        sphered, pull = self._sphering.T @ self._x, residuals * self._sample.root
        values, vectors = np.linalg.eigh((sphered * pull) @ sphered.T)
        cubic = sphered @ (pull * ((sphered**2).sum(axis=0) - len(sphered) - 2))
        starts = [sphered @ pull, vectors[:, np.abs(values).argmax()], cubic]
        return [self._sphering @ start + TINY for start in starts]

    def _pursue(self, vector: Array, target: Array) -> _Direction:
        """Improve a direction by Gauss-Newton steps, under a prior that favours few columns."""
        p = len(vector)
        prior = np.full(p, 1 / p)
        best = _Direction(vector, np.inf, np.inf, p)
        for _ in range(_STEPS):
            vector = vector / (np.linalg.norm(vector) + TINY)
            residuals, jacobian = self._linearise(vector, target)
            squares = float(residuals @ residuals)
            noise = self._sample.noise(squares)
            information = jacobian @ jacobian.T / noise
            covariance = np.linalg.inv(information + np.diag(1 / prior))
            progress = (best.squares - squares) / noise
            if progress > 0:
                occam = 0.5 * np.linalg.slogdet(np.eye(p) + information / p)[1]
                tuned = float((covariance * information).sum())
                best = _Direction(vector, squares, _INDEX_COST + occam + tuned / 2, tuned + 1)
            if progress < 1:
                break
            # The curve absorbs any change of length, so the step is kept off the vector itself.
            step = covariance @ (jacobian @ residuals / noise - vector / prior)
            along = covariance @ vector
            vector = vector + step - along * (vector @ step) / (vector @ along + TINY)
            prior = vector**2 / (vector @ vector + TINY) + covariance.diagonal() + 0.01 / p
        return best

    def _linearise(self, vector: Array, target: Array) -> tuple[Array, Array]:
        """Fit a curve along a direction; return its residuals and its Jacobian."""
        index = vector @ self._x
        span = np.ptp(index) + 1e-9
        u = (index - index.min()) / span
        basis = self._sample.whiten(curves(u, _SEARCH_LENGTH))
        inverse = np.linalg.inv(basis @ basis.T + _PENALTY * np.eye(len(basis)))
        coefficients = inverse @ (basis @ target)
        grid = np.linspace(0, 1, 65)
        slope = np.gradient(coefficients @ curves(grid, _SEARCH_LENGTH), span / 64)
        jacobian = self._sample.whiten(self._x * np.interp(u, grid, slope))
        jacobian -= jacobian @ basis.T @ inverse @ basis
        return target - coefficients @ basis, jacobian

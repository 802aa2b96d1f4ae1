"""A Bayesian linear model with one variance to a term, and the worth of adding another term."""

from dataclasses import dataclass
from functools import cached_property
from math import comb, log

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from ebformula.learner.linear import LinearModel, Member, leave_one_out, prior_grid
from ebformula.learner.terms import Term
from ebformula.learner.weighted_sample import WeightedSample
from ebformula.numerics.arrays import Array

_REUSE = 0.75  # The share of a fresh choice among the columns in use that each reuse costs.


@dataclass(frozen=True, eq=False)
class Candidate:
    """A term, evaluated on the sample.

    Attributes
    ----------
    cost : float
        Minus the log prior probability of the term's shape, given its columns.
    tuned : float
        The degrees of freedom spent on fitting that shape.
    basis, gram : ndarray
        The whitened basis, and its inner products.
    """

    term: Term
    cost: float
    tuned: float
    basis: Array
    gram: Array

    @classmethod
    def of(cls, term: Term, sample: WeightedSample, cost: float, tuned: float = 0.5) -> "Candidate":
        """Evaluate a term."""
        basis = sample.whiten(term.basis(sample.x))
        return cls(term, cost, tuned, basis, basis @ basis.T)

    @cached_property
    def grid(self) -> Array:
        """The prior variances to try, as a column."""
        return prior_grid(self.gram.trace(), self.basis.shape[1])[:, None]

    @cached_property
    def support(self) -> frozenset[int]:
        """The columns that the term singles out."""
        return self.term.support


@dataclass(frozen=True)
class Offer:
    """The score that a model would reach with a candidate, at its best prior variance."""

    candidate: Candidate
    prior: float
    score: float


class TermPosterior:
    """The posterior of y = intercept + Σ basisᵀ β + error, with β ~ N(0, noise × prior).

    Attributes
    ----------
    active : tuple of Candidate
        The terms in the model.
    residuals : ndarray of shape (n,)
        Whitened residuals.
    score : float
        The log marginal likelihood plus the log prior probability of this set of terms.
    """

    def __init__(
        self,
        sample: WeightedSample,
        active: tuple[Candidate, ...],
        basis: Array,
        gram: Array,
        prior: Array,
    ) -> None:
        self.sample, self.active = sample, active
        self._basis, self._gram, self._prior = basis, gram, prior
        self._whitener = _inverse_cholesky(gram + np.diag(1 / prior))
        self._coefficients = self._whitener.T @ (self._whitener @ (basis @ sample.target))
        self.residuals = sample.target - self._coefficients @ basis
        self._squares = self.residuals @ self.residuals + self._coefficients**2 @ (1 / prior)
        self._occam = np.log(self._whitener.diagonal() / np.sqrt(prior)).sum()
        self.used = frozenset[int]().union(*(candidate.support for candidate in active))
        self._shape_cost = sum(candidate.cost for candidate in active)
        self._mentions = sum(len(candidate.support) for candidate in active)
        self.cost = self._shape_cost + self._column_cost(len(self.used), self._mentions)
        self.score = float(sample.log_likelihood(self._squares) + self._occam - self.cost)

    @classmethod
    def empty(cls, sample: WeightedSample) -> "TermPosterior":
        """Start from the intercept alone."""
        return cls(sample, (), np.empty((0, sample.n)), np.empty((0, 0)), np.empty(0))

    @property
    def noise(self) -> float:
        """The estimated variance of the whitened errors."""
        return float(self.sample.noise(self._squares))

    def offer(self, candidate: Candidate) -> Offer:
        """Score the model with one more term, holding the other terms' variances fixed."""
        overlap = self._whitener @ (self._basis @ candidate.basis.T)
        unexplained = candidate.gram - overlap.T @ overlap
        values, moment = unexplained[0], candidate.basis @ self.residuals
        if len(moment) > 1:
            values, vectors, _ = lapack.dsyevd(unexplained)
            moment = moment @ vectors
        grid = candidate.grid
        inflation = 1 + grid * np.maximum(values, 0)
        squares = self._squares - (grid / inflation) @ moment**2
        evidence = self.sample.log_likelihood(squares) - 0.5 * np.log(inflation).sum(axis=1)
        best = evidence.argmax()
        cost = self._shape_cost + candidate.cost
        cost += self._column_cost(
            len(self.used | candidate.support), self._mentions + len(candidate.support)
        )
        return Offer(candidate, grid[best, 0], evidence[best] + self._occam - cost)

    def accept(self, offer: Offer) -> "TermPosterior":
        """Add a term."""
        new, size = offer.candidate, len(self._basis)
        basis = np.concatenate([self._basis, new.basis])
        gram = np.empty((len(basis), len(basis)))
        gram[:size, :size] = self._gram
        gram[:, size:] = basis @ new.basis.T
        gram[size:, :size] = gram[:size, size:].T
        prior = np.concatenate([self._prior, np.full(len(new.basis), offer.prior)])
        return TermPosterior(self.sample, (*self.active, new), basis, gram, prior)

    def without(self, *removed: Candidate) -> "TermPosterior":
        """Remove terms."""
        keep = ~self._rows_of(*removed)
        active = tuple(candidate for candidate in self.active if candidate not in removed)
        return TermPosterior(
            self.sample, active, self._basis[keep], self._gram[keep][:, keep], self._prior[keep]
        )

    def partial_residuals(self, candidate: Candidate) -> Array:
        """Return the whitened residuals with one term's fit put back."""
        return self.residuals + self._coefficients[self._rows_of(candidate)] @ candidate.basis

    def member(self, optimism: float) -> Member:
        """Package the fit for the stack."""
        sample, terms = self.sample, tuple(candidate.term for candidate in self.active)
        slopes = LinearModel(terms, self._prior, self._coefficients, 0.0)
        intercept = float(sample.mean(sample.y - slopes.predict(sample.x)))
        leverage = ((self._whitener @ self._basis) ** 2).sum(axis=0)
        return Member(
            LinearModel(terms, self._prior, self._coefficients, intercept),
            leave_one_out(sample, self.residuals, leverage),
            optimism,
        )

    def _rows_of(self, *chosen: Candidate) -> NDArray[np.bool_]:
        sizes = [len(candidate.basis) for candidate in self.active]
        return np.repeat([candidate in chosen for candidate in self.active], sizes)

    def _column_cost(self, used: int, mentions: int) -> float:
        """Charge for choosing which columns matter, and less for using one of them again."""
        choices = comb(len(self.sample.x.linear), used)
        return log(choices) + _REUSE * (mentions - used) * log(max(used, 1))


def _inverse_cholesky(matrix: Array) -> Array:
    if matrix.size == 0:
        return matrix
    return np.asarray(lapack.dtrtri(np.linalg.cholesky(matrix), lower=True)[0])

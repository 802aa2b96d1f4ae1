"""Fit the members, and average them."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from .arrays import TINY, Array, largest
from .boosting import fit_trees
from .covariates import Covariates, Encoder
from .indices import IndexProposer
from .linear import Member, Model, fit_mean, fit_ridge
from .posterior import Posterior
from .process import fit_process
from .rules import RuleProposer
from .sample import Sample
from .search import as_member, climb
from .smooths import SmoothProposer
from .terms import Linear

_LEAST_ROWS_TO_SEARCH = 12
TREES, GP, SPREAD = False, True, 2.0
DEBUG = False


@dataclass(frozen=True)
class Stack:
    """A convex combination of models."""

    models: tuple[Model, ...]
    weights: Array

    def predict(self, x: Covariates) -> Array:
        return self.weights @ np.array([model.predict(x) for model in self.models])

    def refit(self, sample: Sample) -> "Stack":
        return Stack(tuple(model.refit(sample) for model in self.models), self.weights)


def fit_stack(sample: Sample, encoder: Encoder) -> Member:
    """Fit every member that the sample is large enough for, and combine them."""
    sample = sample.reweighted(sample.y - sample.y.mean())
    members = _simple_members(sample, encoder)
    if sample.n < _LEAST_ROWS_TO_SEARCH:
        return combine(members, sample)
    if np.ptp(sample.variance) > 0:
        pilot = climb(Posterior.empty(sample), [SmoothProposer(sample, encoder)], 2).member(0)
        sample = sample.reweighted(sample.y - combine([*members, pilot], sample).held_out)
        members = _simple_members(sample, encoder)
    return combine(members + _flexible_members(sample, encoder), sample)


def combine(members: list[Member], sample: Sample) -> Member:
    """Find the convex weights that minimise the held-out error plus the members' optimism."""
    held_out = np.array([member.held_out for member in members])
    optimism = np.array([member.optimism for member in members])
    errors = (held_out - sample.y) * sample.root
    gram = errors @ errors.T
    gram /= sample.noise(gram.diagonal().min())
    # On the simplex, a linear penalty is a quadratic form, and a constant changes nothing.
    gram += optimism + optimism[:, None] + SPREAD * np.eye(len(members))
    gram += max(sample.n, optimism.max() ** 2)
    weights = _least_on_simplex(gram)
    if DEBUG:
        print(
            weights.round(2), optimism.round(1), (gram.diagonal() - gram.diagonal().min()).round()
        )
    chosen = np.flatnonzero(weights > 1e-3)
    weights = weights[chosen] / weights[chosen].sum()
    stack = Stack(tuple(members[i].model for i in chosen), weights)
    return Member(stack, weights @ held_out[chosen], float(weights @ optimism[chosen]))


def _least_on_simplex(gram: Array) -> Array:
    """Minimise wᵀ gram w over weights that are non-negative and sum to 1."""
    values, vectors = np.linalg.eigh(gram / gram.diagonal().min())
    root = (vectors * np.sqrt(np.maximum(values, 0))).T
    weights, _ = nnls(
        np.vstack([root, np.ones(len(gram))]), np.r_[np.zeros(len(gram)), 1], maxiter=1000
    )
    return np.asarray(weights / weights.sum())


def _simple_members(sample: Sample, encoder: Encoder) -> list[Member]:
    columns = tuple(range(len(encoder.levels)))
    members = [fit_mean(sample), fit_ridge(sample, Linear(columns))]
    if len(encoder.skewed) or encoder.factors:
        members.append(fit_ridge(sample, Linear(columns, warped=True)))
    return members


def _flexible_members(sample: Sample, encoder: Encoder) -> list[Member]:
    empty = Posterior.empty(sample)
    smooths = SmoothProposer(sample, encoder)
    smooth_fit = climb(empty, [smooths], 5)
    strength = smooths.strength(empty.residuals / np.sqrt(empty.noise))
    strength[list(smooth_fit.used)] += 1e6
    rules = RuleProposer(sample, largest(strength, 60))
    indices = IndexProposer(sample, largest(strength, min(100, sample.n // 4)))
    fits = [smooth_fit, climb(empty, [rules], 8), climb(empty, [indices], 4)]
    best = max(fits, key=lambda fit: fit.score)
    fits.append(climb(best, [smooths, rules, indices], 6))
    if DEBUG:
        for f in fits:
            print(
                round(f.score),
                [
                    (type(c.term).__name__, *c.support, getattr(c.term, "length", ""))
                    for c in f.active
                ],
            )
    members = [as_member(fit) for fit in fits]
    if GP:
        members.append(fit_process(sample, largest(strength, 25)))
    if TREES and sample.n >= 80:
        members.append(fit_trees(sample, largest(strength, 100)))
    return members

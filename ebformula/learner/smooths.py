"""Propose lines, curves and interactions, by screening the residuals for them."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from ebformula.learner.arrays import TINY, largest
from ebformula.learner.covariates import Encoder
from ebformula.learner.term_posterior import Candidate, TermPosterior
from ebformula.learner.terms import ROUGH, FactorEffects, Linear, Product, Smooth, Term
from ebformula.learner.weighted_sample import WeightedSample
from ebformula.numerics.arrays import Array

_LENGTHS = {1: (0.7, 0.3, 0.12, 0.04, ROUGH), 2: (0.8, 0.4, 0.2), 3: (0.8, 0.4), 4: (0.6,)}
LARGEST_TERM = 256
_MAIN_EFFECTS = 6
_PAIR_COLUMNS = 100
_TRIPLE_COLUMNS = 20
_WAVES = 8
_PLAUSIBLE = 2.0  # The screening score, a χ² less a charge for its size, that makes a candidate.
_LINE_COST, _CURVE_COST, _PRODUCT_COST = 0.5, 1.5, 1.5  # Minus log prior probabilities.


class SmoothProposer:
    """Propose the terms of a smoothing-spline analysis of variance."""

    def __init__(self, sample: WeightedSample, encoder: Encoder) -> None:
        self._sample, self._encoder = sample, encoder
        self._known: dict[Term, Candidate] = {}
        self._factors = [FactorEffects(run) for run in encoder.factors if len(run) < LARGEST_TERM]
        self._waves = _waves(sample, encoder)

    def propose(self, posterior: TermPosterior) -> list[Candidate]:
        """List the terms worth scoring."""
        residuals = posterior.residuals / np.sqrt(posterior.noise)
        strength = self.strength(posterior)
        ranked = self.rank(strength, posterior.used)
        terms = [
            *self._shared_effects(),
            *self._main_effects(strength),
            *self._pairs(residuals, sorted(ranked[:_PAIR_COLUMNS]), posterior.used),
            *self._triples(residuals, sorted(ranked[:_TRIPLE_COLUMNS])),
            *self._unions(posterior),
            *self._factor_interactions(residuals),
        ]
        for term, cost in terms:
            if term not in self._known:
                self._known[term] = Candidate.of(term, self._sample, cost)
        return [self._known[term] for term in dict(terms)]

    def strength(self, posterior: TermPosterior) -> Array:
        """Score the main effect of each column on the residuals."""
        moments = self._waves @ (posterior.residuals * self._sample.root)
        squares = moments**2 / (self._sample.n * posterior.noise)
        return np.cumsum(squares - 2, axis=0).max(axis=0) + 2

    @staticmethod
    def rank(strength: Array, used: frozenset[int]) -> list[int]:
        """Order the columns by strength, with those in use first."""
        return sorted(largest(strength, len(strength)), key=lambda column: column not in used)

    def _shared_effects(self) -> Iterator[tuple[Term, float]]:
        dummies = {j for factor in self._factors for j in factor.columns}
        columns = tuple(j for j in range(len(self._encoder.levels)) if j not in dummies)
        if 1 < len(columns) <= LARGEST_TERM:
            yield Linear(columns), _LINE_COST
        for factor in self._factors:
            yield factor, 0.0

    def _main_effects(self, strength: Array) -> Iterator[tuple[Term, float]]:
        for j in largest(np.where(strength > _PLAUSIBLE, strength, -np.inf), _MAIN_EFFECTS):
            yield Linear((j,)), _LINE_COST
            if j in self._encoder.skewed:
                yield Linear((j,), warped=True), _LINE_COST
            if self._encoder.levels[j] > 2:
                yield from self._smooths((j,))

    def _pairs(
        self, residuals: Array, columns: list[int], used: frozenset[int]
    ) -> Iterator[tuple[Term, float]]:
        waves = self._waves[:3, columns].reshape(-1, self._sample.n)
        squares = self._squared_scores(waves, waves, residuals).reshape(2 * (3, len(columns)))
        # Each function costs 2, as in Akaike's criterion, and a column not yet in use costs more.
        by_size = [squares[:k, :, :k].sum(axis=(0, 2)) - 2 * k**2 for k in (1, 2, 3)]
        novelty = np.array([j not in used for j in columns]) * np.log(len(columns))
        scores = np.max(by_size, axis=0) - novelty - novelty[:, None]
        scores[np.tri(len(columns), dtype=bool) | (scores < _PLAUSIBLE)] = -np.inf
        for position in largest(scores, 3):
            i, j = divmod(position, len(columns))
            yield from self._interactions((columns[i], columns[j]))

    def _triples(self, residuals: Array, columns: list[int]) -> Iterator[tuple[Term, float]]:
        if len(columns) < 3:
            return
        lines = self._waves[0, columns]
        first, second = np.triu_indices(len(columns), 1)
        scores = self._squared_scores(lines[first] * lines[second], lines, residuals)
        scores[second[:, None] >= np.arange(len(columns))] = 0
        pair, third = divmod(int(scores.argmax()), len(columns))
        if scores.max() > _PLAUSIBLE + 2 * np.log(np.count_nonzero(scores) + 1):
            yield from self._interactions(
                (columns[first[pair]], columns[second[pair]], columns[third])
            )

    def _unions(self, posterior: TermPosterior) -> Iterator[tuple[Term, float]]:
        """Offer to merge interactions that overlap."""
        supports = [c.support for c in posterior.active if len(c.support) > 1]
        unions = [a | b for a, b in combinations(supports, 2) if a & b and len(a | b) in _LENGTHS]
        for support in list(dict.fromkeys(unions))[:2]:
            yield from self._interactions(tuple(sorted(support)))

    def _factor_interactions(self, residuals: Array) -> Iterator[tuple[Term, float]]:
        x = self._sample.x
        for position, factor in enumerate(self._factors[:10]):
            levels = factor.basis(x)
            scores = self._squared_scores(levels, self._waves[0], residuals).sum(axis=0)
            scores[list(factor.columns)] = 0
            if scores.max() > len(levels) + np.sqrt(2 * len(levels)):
                j = int(scores.argmax())
                yield Product((factor, Linear((j,)))), _PRODUCT_COST
                if len(levels) <= 8 and self._encoder.levels[j] > 2:
                    yield Product((factor, Smooth((j,), 0.3))), _PRODUCT_COST + _CURVE_COST
            for other in self._factors[:position]:
                if len(levels) * (len(other.columns) + 1) <= LARGEST_TERM:
                    cells = self._squared_scores(levels, other.basis(x), residuals)
                    if cells.sum() > np.count_nonzero(cells):
                        yield Product((other, factor)), _PRODUCT_COST

    def _interactions(self, columns: tuple[int, ...]) -> Iterator[tuple[Term, float]]:
        yield Product(tuple(Linear((j,)) for j in columns)), _PRODUCT_COST
        yield from self._smooths(columns)

    def _smooths(self, columns: tuple[int, ...]) -> Iterator[tuple[Term, float]]:
        return ((Smooth(columns, length), _CURVE_COST) for length in _LENGTHS[len(columns)])

    def _squared_scores(self, left: Array, right: Array, residuals: Array) -> Array:
        """Compute the χ² statistic of every product of a row of `left` and a row of `right`."""
        moments = left @ (right * (residuals * self._sample.root)).T
        return np.asarray(moments**2 / (left**2 @ (right**2 * self._sample.weights).T + TINY))


def _waves(sample: WeightedSample, encoder: Encoder) -> Array:
    """Build orthonormal functions of each column, of rising frequency: shape (waves, p, n)."""
    u = sample.x.warped
    waves = np.empty((_WAVES, *u.shape))
    first = np.cos(np.pi * u)
    previous, current = np.ones_like(u), first
    for k in range(_WAVES):
        wave = current - sample.mean(current)[:, None] if k else u - sample.mean(u)[:, None]
        overlap = np.einsum("kpn,pn->kp", waves[:k], wave * sample.weights) / sample.n
        wave -= np.einsum("kp,kpn->pn", overlap, waves[:k])
        scale = (encoder.levels > k + 1) / np.sqrt(sample.mean(wave**2) + 1e-9)
        waves[k] = wave * scale[:, None]
        previous, current = current, 2 * first * current - previous
    return waves

"""Search for the set of terms that has the highest posterior probability."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ebformula.learner.linear import TUNING_CHARGE, Member
from ebformula.learner.term_posterior import Candidate, TermPosterior

_MOST_FUNCTIONS = 600
_ADDITIONS_PER_ROUND = 8
_PROGRESS = 1.0  # Scores are log probabilities.
_PATIENCE = 2.0
_HOPELESS = 10.0
_ALIKE = 0.3  # The squared correlation from which one function may replace another.


class Proposer(Protocol):
    """A source of terms."""

    def propose(self, posterior: TermPosterior) -> list[Candidate]:
        """List the terms worth scoring, given the model so far."""


def climb(
    posterior: TermPosterior, proposers: Sequence[Proposer], rounds: int, rival: float = -np.inf
) -> TermPosterior:
    """Add, swap and drop terms until the score stops rising, for at most some rounds.

    Give up when two more rounds like the last would still leave the score far below a rival's.
    """
    for _ in range(rounds):
        before = posterior.score
        pool = [c for proposer in proposers for c in proposer.propose(posterior)]
        posterior = _revisit(_extend(posterior, pool), pool)
        gain = posterior.score - before
        if gain < _PROGRESS or posterior.score + _PATIENCE * gain < rival - _HOPELESS:
            break
    return posterior


def as_member(posterior: TermPosterior) -> Member:
    """Offer a model to the stack, with an estimate of what the search hides.

    A term that only just earned its place may be the luckiest of many useless ones, and is
    charged the whole threshold that it had to pass. One far above it was never in doubt.
    """
    optimism = 0.0
    for candidate in posterior.active:
        reduced = posterior.without(candidate)
        threshold = 2 * (max(posterior.cost - reduced.cost, 0) + 1)
        statistic = threshold + 2 * max(posterior.score - reduced.score, 0)
        doubt = np.exp(-0.5 * min((np.sqrt(statistic) - np.sqrt(threshold)) ** 2, 100))
        optimism += TUNING_CHARGE * candidate.tuned + doubt * threshold
    return posterior.member(optimism)


def _extend(posterior: TermPosterior, pool: list[Candidate]) -> TermPosterior:
    """Add terms greedily, rescoring only those whose last gain could still make them best."""
    gains = {c: np.inf for c in pool if c not in posterior.active}
    for _ in range(_ADDITIONS_PER_ROUND):
        if sum(len(c.basis) for c in posterior.active) > _MOST_FUNCTIONS:
            break
        best, best_gain = None, 0.0
        for candidate in sorted(gains, key=gains.__getitem__, reverse=True):
            if gains[candidate] <= best_gain:
                break
            offer = posterior.offer(candidate)
            gains[candidate] = offer.score - posterior.score
            if gains[candidate] > best_gain:
                best, best_gain = offer, gains[candidate]
        if best is None:
            break
        posterior = posterior.accept(best)
        del gains[best.candidate]
    return posterior


def _revisit(posterior: TermPosterior, pool: list[Candidate]) -> TermPosterior:
    """Take out each term in turn, and put back the best of it, its rivals and nothing."""
    for candidate in posterior.active:
        reduced = posterior.without(candidate)
        rivals = [c for c in pool if _competes(c, candidate) and c not in posterior.active]
        best = max((reduced.offer(c) for c in (candidate, *rivals)), key=lambda offer: offer.score)
        if best.score <= reduced.score:
            posterior = reduced
        elif best.score > posterior.score + _PROGRESS / 20:
            posterior = reduced.accept(best)
    return posterior


def _competes(rival: Candidate, incumbent: Candidate) -> bool:
    """Tell whether a term is a plausible replacement for another."""
    if len(rival.basis) > 1 or len(incumbent.basis) > 1:
        return rival.support == incumbent.support
    if len(rival.support ^ incumbent.support) > 1:
        return False
    overlap = rival.basis[0] @ incumbent.basis[0]
    return bool(overlap**2 > _ALIKE * rival.gram[0, 0] * incumbent.gram[0, 0])

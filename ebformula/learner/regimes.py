"""Propose curves that apply on one side of a step only."""

from ebformula.learner.rules import Rule
from ebformula.learner.term_posterior import Candidate, TermPosterior
from ebformula.learner.terms import Product, Smooth
from ebformula.learner.weighted_sample import WeightedSample

_LENGTHS = (0.6, 0.25)
_CURVE_COST = 1.5


class RegimeProposer:
    """Propose to replace one condition of a rule by a curve in the same column."""

    def __init__(self, sample: WeightedSample) -> None:
        self._sample = sample

    def propose(self, posterior: TermPosterior) -> list[Candidate]:
        """List the terms worth scoring."""
        rules = (c.term for c in posterior.active if isinstance(c.term, Rule))
        regimes = dict.fromkeys(
            (rule.without(ramp), ramp.column)
            for rule in rules
            if len(rule.ramps) in (2, 3)
            for ramp in rule.ramps
        )
        return [
            Candidate.of(
                Product((gate, Smooth((column,), length))),
                self._sample,
                gate.cost + _CURVE_COST,
                tuned=len(gate.ramps) + 0.5,
            )
            for gate, column in regimes
            if not any(ramp.is_hinge for ramp in gate.ramps)
            for length in _LENGTHS
        ]

"""Decide which models to fit, on which columns and with which weights, and stack them."""

from dataclasses import replace

import numpy as np

from ebformula.learner.boosting import fit_trees
from ebformula.learner.covariates import Encoder
from ebformula.learner.indices import IndexProposer
from ebformula.learner.linear import Member, fit_mean, fit_ridge
from ebformula.learner.process import fit_process
from ebformula.learner.rules import RuleProposer
from ebformula.learner.search import as_member, climb
from ebformula.learner.smooths import LARGEST_TERM, SmoothProposer
from ebformula.learner.stack import Chain, combine
from ebformula.learner.term_posterior import TermPosterior
from ebformula.learner.terms import Linear
from ebformula.learner.weighted_sample import WeightedSample

_LEAST_ROWS_TO_SEARCH = 12
_LEAST_ROWS_TO_BOOST = 2000  # With fewer, the search for rules finds all that trees can.
_RULE_COLUMNS = 60
_INDEX_COLUMNS = 100
_PROCESS_COLUMNS = 25
_TREE_COLUMNS = 100


def fit_stack(sample: WeightedSample, encoder: Encoder) -> Member:
    """Fit every member that the sample is large enough for, and combine them."""
    sample = _precision_weighted(sample, encoder)
    members = _simple_members(sample, encoder)
    if sample.n >= _LEAST_ROWS_TO_SEARCH:
        fits, ranked = _search(sample, encoder)
        members += [as_member(fit) for fit in fits]
        if len(ranked) > LARGEST_TERM:
            members.append(_with_ridge(members[-1], sample))
        members.append(fit_process(sample, ranked[:_PROCESS_COLUMNS]))
        if sample.n >= _LEAST_ROWS_TO_BOOST:
            trees = fit_trees(sample, ranked[:_TREE_COLUMNS], combine(members, sample).held_out)
            members += [trees] if trees else []
    return combine(members, sample)


def _precision_weighted(sample: WeightedSample, encoder: Encoder) -> WeightedSample:
    """Estimate A about the mean, and then about a quick fit, so that it leaves out the signal."""
    if np.ptp(sample.variance) == 0:
        return sample
    sample = sample.reweighted(sample.y - sample.y.mean())
    pilots = _simple_members(sample, encoder)
    if sample.n >= _LEAST_ROWS_TO_SEARCH:
        smooths = SmoothProposer(sample, encoder)
        pilots.append(as_member(climb(TermPosterior.empty(sample), [smooths], rounds=2)))
    return sample.reweighted(sample.y - combine(pilots, sample).held_out)


def _simple_members(sample: WeightedSample, encoder: Encoder) -> list[Member]:
    columns = tuple(range(len(encoder.levels)))
    members = [fit_mean(sample), fit_ridge(sample, Linear(columns))]
    if len(encoder.skewed) or encoder.factors:
        members.append(fit_ridge(sample, Linear(columns, warped=True)))
    return members


def _with_ridge(member: Member, sample: WeightedSample) -> Member:
    """Add many weak linear effects to a model, when they are too many to be one of its terms."""
    everything = Linear(tuple(range(len(sample.x.linear))))
    ridge = fit_ridge(replace(sample, y=sample.y - member.held_out), everything)
    return Member(
        Chain(member.model, ridge.model),
        member.held_out + ridge.held_out,
        member.optimism + ridge.optimism,
    )


def _search(sample: WeightedSample, encoder: Encoder) -> tuple[list[TermPosterior], list[int]]:
    """Search each family of terms alone, and then all of them from the best of those fits.

    One greedy search over all of them would commit early to terms of the wrong family. Return
    the fits with the best last, and the columns with the most promising first.
    """
    empty = TermPosterior.empty(sample)
    smooths = SmoothProposer(sample, encoder)
    fits = [climb(empty, [smooths], rounds=5)]
    ranked = smooths.rank(smooths.strength(empty), fits[0].used)
    rules = RuleProposer(sample, ranked[:_RULE_COLUMNS])
    indices = IndexProposer(sample, ranked[: min(_INDEX_COLUMNS, sample.n // 4)])
    # Rules can gain little until several fit together, so that search is never cut short.
    fits.append(climb(empty, [rules], rounds=10))
    fits.append(climb(empty, [indices], rounds=5, rival=max(fit.score for fit in fits)))
    fits.sort(key=lambda fit: fit.score)
    best = climb(fits[-1], [smooths, rules, indices], rounds=6)
    return (fits if best is fits[-1] else [*fits, best]), ranked

"""Decisions from the posterior: exceedance probabilities, ranks, and signs."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from ebformula.errors import InputError, check_count, check_probability
from ebformula.inference.analysis import SubsetAnalysis
from ebformula.inference.estimates import Estimates
from ebformula.inference.intervals import variance_se
from ebformula.inference.joint import all_draws, enough_draws
from ebformula.layout import Subset
from ebformula.numerics.arrays import Array, Indices, Mask, pieces
from ebformula.numerics.mixtures import Distributions, Mixture

# The χ² distance below which moving a component onto the threshold would go unnoticed. For a
# normal prior it is reached when A + (m − threshold)² is 2.8 standard errors of A.
_UNNOTICED = 8.0
_UNSTRATIFIED = 400  # joint draws, which give a chance to within 0.025


def prob_above(estimates: Estimates, threshold: float) -> Array:
    """P(θ > threshold) for each row."""
    return _tails(estimates, threshold, cautious=False)[0]


def discoveries(estimates: Estimates, fdr: float, threshold: float) -> tuple[Array, Array, Mask]:
    """Each row's likelier sign, the chance that it is wrong, and whether it is declared.

    The declared rows are the largest set whose average chance of a wrong sign is within `fdr`.
    Rows that the model did not estimate have no posterior, and are never declared.
    """
    check_probability("fdr", fdr)
    above, below = _tails(estimates, threshold, cautious=True)
    wrong = 1 - np.maximum(above, below)
    wrong[estimates.layout.unshrunk_rows()] = np.nan
    ordered = np.sort(wrong[wrong < 0.5])
    count = np.count_nonzero(np.cumsum(ordered) <= fdr * np.arange(1, len(ordered) + 1))
    # Tied rows are declared together or not at all.
    declared = wrong < np.append(ordered, 0.5)[count]
    return np.sign(above - below), wrong, declared


def ranks(estimates: Estimates, alpha: float, seed: int) -> Array:
    """Each row's expected rank and its interval, as (3, N), with 1 for the largest."""
    from scipy.stats import rankdata

    check_probability("alpha", alpha)
    check_count("seed", seed, 0)
    known = np.flatnonzero(~np.isnan(estimates.estimate))
    if not len(known):
        return np.full((3, len(estimates.estimate)), np.nan)
    count = _draw_count(len(known))
    first, *rest = _ordering_draws(estimates, count, seed)
    draws = np.vstack([first, *rest]) if rest else first
    for batch in np.array_split(draws, -(-draws.size // 2**20) if len(known) < 10**4 else count):
        batch[:, known] = rankdata(-batch[:, known], axis=1)
    table = np.full((3, draws.shape[1]), np.nan)
    tail = int(count * alpha / 2)
    for rows in pieces(len(known), count):
        ordered = np.sort(draws[:, known[rows]].T, axis=1)
        table[:, known[rows]] = ordered.mean(axis=1), ordered[:, tail], ordered[:, -1 - tail]
    return table


def prob_top(estimates: Estimates, share: float, lowest: bool, seed: int) -> Array:
    """Each row's chance of being in that share of the rows with an estimate. Ties split a place."""
    check_probability("share", share)
    check_count("seed", seed, 0)
    chances = np.where(np.isnan(estimates.estimate), np.nan, 0)
    if not len(known := np.flatnonzero(chances == 0)):
        return chances
    places, count = share * len(known), _draw_count(len(known))
    if estimates.analysis.fit.sample.units.is_joint:
        count = max(count, _UNSTRATIFIED)
    for draws in _ordering_draws(estimates, count, seed):
        for rows in pieces(len(draws), len(known), least=1):
            values = draws[rows][:, known] * (1 if lowest else -1)
            last = np.partition(values, int(places), axis=1)[:, int(places), None]
            inside, tied = values < last, values == last
            left = (places - inside.sum(axis=1)) / tied.sum(axis=1)
            chances[known] += (inside.sum(axis=0) + left @ tied) / count
    return np.minimum(chances, 1)


def sum_se(estimates: Estimates, weights: Array, seed: int) -> float:
    """The posterior standard deviation of a weighted sum of the true values."""
    check_count("seed", seed, 0)
    rows, count = np.flatnonzero(weights), enough_draws(estimates, _UNSTRATIFIED // 2)
    sums = np.concatenate([x[:, rows] @ weights[rows] for x in all_draws(estimates, count, seed)])
    with_A = estimates.gather(0.0, partial(_with_A, estimates))[rows] @ weights[rows]
    return float(np.hypot(sums.std(), with_A))


def _with_A(estimates: Estimates, subset: Subset, part: SubsetAnalysis) -> Array:
    """How estimates move with one standard error of A, which pulls all high readings one way."""
    fitted, own = part.analysis.fitted.normal_posterior, part.normal_posterior
    se = variance_se(fitted.A + fitted.sample.variance)
    in_gamma = np.minimum((1 - own.gamma) * se / (own.A + own.sample.variance), 0.5)
    shift, centre = in_gamma * (own.sample.z - own.prior_mean), own.mean + subset.offset
    return estimates.reported(centre + shift / 2) - estimates.reported(centre - shift / 2)


def _draw_count(rows: int) -> int:
    return int(np.clip(4e6 // rows, 100, 4000))


def _ordering_draws(estimates: Estimates, count: int, seed: int) -> Iterable[Array]:
    """Batches of draws, on any rising scale."""
    if estimates.analysis.fit.sample.units.is_joint:
        return all_draws(estimates, count, seed)
    return [_stratified_draws(estimates, count, np.random.default_rng(seed))]


def _stratified_draws(estimates: Estimates, count: int, rng: np.random.Generator) -> Array:
    """Independent draws for each unit, as a Latin hypercube, which removes most of the noise."""
    from scipy.special import ndtri

    draws = np.empty((count, len(estimates.estimate)))
    strata = ndtri((np.arange(count) + 0.5) / count)
    for positions, law, offset in _laws(estimates):
        for rows in pieces(law.n, max(law.width, count)):
            scores = rng.permuted(np.tile(strata, (rows.stop - rows.start, 1)), axis=1).T
            draws[:, positions[rows]] = law.at(rows).sample(scores) + offset[rows]
    return draws


def _laws(estimates: Estimates) -> list[tuple[Indices, Distributions, Array]]:
    """The positions, law and offset of each subset, and of the rows that keep their own z."""
    everything = np.arange(len(estimates.estimate))
    laws = [
        (everything[subset.positions], part.distributions(), subset.offset)
        for subset, part in zip(estimates.layout.subsets, estimates.parts, strict=True)
    ]
    rest, own = estimates.direct_rows
    direct = Distributions.normal(own.z, own.variance[None])
    return [*laws, (rest, direct, np.zeros(len(rest)))]


def _tails(estimates: Estimates, threshold: float, cautious: bool) -> Array:
    """P(θ > threshold) and P(θ < threshold), as (2, N)."""
    cut, (rest, own) = on_fitted_scale(estimates, threshold), estimates.direct_rows
    default = np.full((2, len(estimates.layout.status)), np.nan)
    direct = Mixture(np.ones(1), own.z[0], own.variance)
    default[:, rest] = direct.above(cut), direct.reflect().above(-cut)
    subsets = map(partial(_subset_tails, cut, cautious), estimates.layout.subsets, estimates.parts)
    return np.clip(estimates.layout.fill(default, list(subsets)), 0, 1)


def _subset_tails(cut: Array, cautious: bool, subset: Subset, part: SubsetAnalysis) -> Array:
    """The two tails, without the prior mass that counts as equal to the threshold.

    If `cautious`, that is any component that the data cannot tell from the threshold. Otherwise it
    is only an atom with most of the mass, such as a spike whose fitted place is just off zero.
    """
    fitted = part.analysis.fit.sample
    information = np.sum(1 / fitted.variance**2)
    typical = np.sqrt(fitted.n / information)
    priors, null = part.priors(), part.analysis.fit.null_chance(part.rows)

    def tails(posterior: Mixture, rows: slice) -> Array:
        level, prior = cut - subset.offset[rows], priors.at(rows)
        shift = (prior.means - level) ** 2 / typical
        moment = shift + prior.variances / typical
        if cautious:
            distance = prior.weights**2 * (np.expm1(np.minimum(moment, 50)) - moment)
            # Exact for an atom; for a normal component, only its leading term is.
            distance = np.where(prior.variances > 0, (prior.weights * moment) ** 2 / 2, distance)
            counted = fitted.n * distance > _UNNOTICED
        else:
            spike = (prior.variances == 0) & (prior.weights > 0.5) & (prior.weights < 1)
            counted = ~(spike & (fitted.n * prior.weights * shift < 2 * _UNNOTICED))
        sides = posterior.above(level), posterior.reflect().above(-level)
        return np.vstack([(posterior.weights * counted * side).sum(axis=1) for side in sides])

    of_nulls = np.stack([subset.offset > cut, subset.offset < cut])
    return (1 - null) * part.distributions().map(tails, cost=4) + null * of_nulls


def on_fitted_scale(estimates: Estimates, threshold: float) -> Array:
    """A threshold for the estimates, checked and transformed."""
    transform = estimates.layout.observations.transform
    low, high = estimates.layout.observations.bounds
    if not hasattr(threshold, "__float__") or np.ndim(threshold) or not low < threshold < high:
        raise InputError(
            f"The threshold must be one number strictly between {low} and {high}, on the scale of "
            f"the estimates; got {threshold!r}."
        )
    value = np.array([float(threshold)])
    return value if transform is None else transform.forward(value)

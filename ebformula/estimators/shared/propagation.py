"""Expectation propagation (Minka 2001), for counts with shared terms.

Each count is stood in for by a normal reading, chosen so that the row's posterior mean and
variance are those that its exact likelihood gives under the prior N(m, A) from all other rows.
Readings and parameters are updated in turn.
"""

from dataclasses import replace

import numpy as np

from ebformula.estimators.counts.likelihood import Maximum
from ebformula.numerics.arrays import Array
from ebformula.shared.criteria import Likelihood
from ebformula.shared.derivatives import Derivatives

WIDEST = 16.0  # stands for the infinite A of a row that alone bears on a fixed level
_ROUNDS = 300
_SETTLED = 3e-11  # for each row, the gain in log-likelihood that a round may still promise


def readings(maximum: Maximum, mean: Array, A: Array) -> tuple[Array, Array]:
    """The (n,) normal readings and their variances, under priors that are (1, n)."""
    A, model = np.minimum(A, WIDEST), maximum.model
    _, slope, bend, *_ = model.derivatives(maximum.y, maximum.size, mean + model.offset, A)
    total = 1 / np.maximum(-bend, 1e-12)
    return (mean + slope * total)[0], np.maximum(total - A, 1e-9 * total)[0]


def settle(maximum: Maximum, point: Likelihood, centre: Array) -> tuple[Likelihood, bool]:
    """The point where neither readings nor parameters move, and whether it was reached.

    The readings are held less the (1, n) `centre`. Either kind of step is shortened if it cycles.
    """
    space, known_beta, n = point.space, not point.restricted, len(point.at.z)
    reach, last_step = 1.0, np.zeros(len(point.parameters))
    share, last_move, last_mean = 1.0, np.zeros(n), point.at.z
    for _ in range(_ROUNDS):
        solution, at, slope = point.at.solution, point.at, space.slope(point.parameters)
        gradient, curvature = slope * point.gradient, point.curvature * np.outer(slope, slope)
        step = space.step(point.parameters, gradient, curvature, reach)
        mean = at.z - solution.shrinkage * (at.z - at.smooth.signal[0])
        move = (mean - last_mean) / np.sqrt(solution.posterior_variance() + 1e-6) / share
        if max(np.max(move**2) / 100, gradient @ step) < _SETTLED * max(n, 300):
            return point, True
        reach = np.abs(step).max() / 2 if _undoes(step, last_step) else min(1.3 * reach, 1.0)
        share = max(share / 2, 0.25) if _undoes(move, last_move) else share
        prior = solution.cavity_mean(at.z, at.smooth, known_beta) + centre
        z, variance = readings(maximum, prior, solution.cavity_variance(known_beta)[None])
        new, old = share / variance, (1 - share) / solution.variance
        z = (new * (z - centre[0]) + old * at.z) / (new + old)
        parameters = space.natural(space.working(point.parameters) + step)
        at = Derivatives(solution.equations.solve(parameters, 1 / (new + old)), z)
        point, last_step, last_move, last_mean = replace(point, at=at), step, move, mean
    return point, False


def _undoes(step: Array, last: Array) -> bool:
    return bool(step @ last < -0.5 * (last @ last))

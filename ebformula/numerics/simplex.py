"""Weights on the simplex: a quadratic programme, and the mixture likelihood built on it."""

import numpy as np

from ebformula.numerics.arrays import Array

_ROUNDS = 200
_RIDGE = 1e-12


def nonnegative_quadratic(hessian: Array, linear: Array, near: Array) -> Array:
    """Minimise ½x′Hx − c′x over x ≥ 0, staying `near` a point in directions where H is flat."""
    from scipy.linalg.lapack import dtrtrs
    from scipy.optimize import nnls

    scale = np.sqrt(hessian.diagonal())
    root = np.linalg.cholesky(hessian / np.outer(scale, scale) + _RIDGE * np.eye(len(scale)))
    target = dtrtrs(root, linear / scale + _RIDGE * scale * near, lower=1)[0]
    return nnls(root.T, target, maxiter=50 * len(scale))[0] / scale


def simplex_quadratic(hessian: Array, linear: Array) -> Array:
    """Minimise ½w′Hw − c′w over the simplex, for H and c of order 1."""
    # On the simplex a multiple of (Σw − 1)² changes nothing; off it, it is the constraint.
    stiffness = 1e5
    weights = nonnegative_quadratic(hessian + stiffness, linear + stiffness, np.zeros(len(linear)))
    return weights / weights.sum()


def mixture_weights(
    likelihoods: Array, counts: Array, start: Array, tolerance: float
) -> tuple[Array, float]:
    """Maximise Σ_i counts_i log Σ_j π_j L_ji over the simplex, by constrained Newton steps.

    Each round adds the components at which the directional derivative peaks, and takes a Newton
    step on the few in use (Wang 2007). It stops when the duality gap max_j Σ_i L_ji/f_i − n, which
    bounds the distance to the maximum, is within `tolerance`. Returns the weights and the gap.
    """
    n, root = counts.sum(), np.sqrt(counts)
    weights, density, gap = start.copy(), start @ likelihoods, np.inf
    for _ in range(_ROUNDS):
        slope = likelihoods @ (counts / density)
        gap = float(slope.max() - n)
        if gap <= tolerance:
            break
        padded = np.concatenate([[0.0], slope, [0.0]])
        peaks = (slope > n) & (slope >= padded[:-2]) & (slope >= padded[2:])
        if gap > 10 * n:
            # Newton's method would only double the density of a stranded unit in each round.
            weights[peaks & (slope > 10 * n)] += 1 / n
            weights /= weights.sum()
            density = weights @ likelihoods
            continue
        used = np.flatnonzero(peaks | (weights > 0))
        scaled = likelihoods[used]
        scaled *= root / density
        # With the penalty nΣπ in place of the constraint, the optimum still sums to one.
        target = nonnegative_quadratic(scaled @ scaled.T, 2 * slope[used] - n, weights[used])
        step = target / target.sum() - weights[used]
        change = step @ scaled / root
        length = _step_length(change, counts)
        weights[used] += length * step
        density *= 1 + length * change
    return weights, gap


def _step_length(change: Array, counts: Array) -> float:
    """Back off until the likelihood rises by a tenth of what its slope promises."""
    length = 1.0 if change.min() > 1e-6 - 1 else 0.9
    promised, noise = change @ counts, 1e-15 * counts.sum()
    while length > 1e-8 and np.log1p(length * change) @ counts < 0.1 * length * promised - noise:
        length /= 2
    return length

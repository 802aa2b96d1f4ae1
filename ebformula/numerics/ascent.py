"""Batched maximisation of smooth objectives of several parameters."""

from collections.abc import Callable

import numpy as np

from ebformula.numerics.arrays import Array, Indices, Mask, transpose

# Given parameters and the members of the batch they belong to: values, and uphill steps.
Objective = Callable[[Array, Indices], tuple[Array, Array]]


def ascend(
    objective: Objective, start: Array, tolerance: float = 1e-11, rounds: int = 300
) -> tuple[Array, Array, Mask]:
    """Follow each member's steps, halving those that lose, until it gains nothing.

    Returns the (B, k) parameters, their (B,) values, and whether each member converged.
    """
    point, active = start.copy(), np.arange(len(start))
    value, step = objective(point, active)
    for _ in range(rounds):
        trial = point[active] + step[active]
        new_value, new_step = objective(trial, active)
        gain = new_value - value[active]
        settled = np.abs(gain) <= tolerance + 1e-14 * np.abs(new_value)
        accept = settled | (gain > 0)
        moved = active[accept]
        point[moved], value[moved], step[moved] = trial[accept], new_value[accept], new_step[accept]
        step[active[~accept]] /= 2
        active = active[~settled]
        if not len(active):
            break
    return point, value, ~np.isin(np.arange(len(start)), active)


def newton_step(gradient: Array, information: Array) -> Array:
    """The Newton step, made uphill where the (B, k, k) information is not positive definite."""
    curvature, axes = np.linalg.eigh(information)
    curvature = np.abs(curvature)
    floor = 1e-10 * curvature.max(axis=1, keepdims=True, initial=1e-20)
    along = (gradient[:, None] @ axes) / np.maximum(curvature, floor)[:, None]
    return (along @ transpose(axes))[:, 0]


def shorten(step: Array, change: Array, most: float = 3.0) -> Array:
    """Scale (B, k) steps so that the (B, n) changes that they cause stay within ±`most`."""
    return step * (most / np.maximum(np.abs(change).max(axis=1, keepdims=True), most))


def best_start(outcomes: list[tuple[Array, Array, Mask]]) -> tuple[Array, Mask]:
    """Each member's best parameters over several runs of `ascend`, and whether they settled."""
    points, values, done = map(np.stack, zip(*outcomes, strict=True))
    # A later start must win by more than the stopping rule's slack.
    best = (values >= values.max(axis=0) - 1e-7).argmax(axis=0), np.arange(values.shape[1])
    return points[best], done[best]
